/* The upgrade of a rehearsal's copy, by the code of "pg_hoist upgrade" and with stock pg_upgrade.
 */
#ifndef REHEARSE_COPY_UPGRADE_H
#define REHEARSE_COPY_UPGRADE_H

#include "copy/catalog_copy.h"
#include "rehearse/scratch.h"
#include "report/report.h"
#include "stage/build.h"
#include "upgrade/upgrade_options.h"

typedef struct CopyUpgrade {
    /* Set by the caller, with the rest zero. */
    const UpgradeOptions *options; /* the real upgrade's */
    Live *live;
    CatalogCopy *copy; /* as catalog_copy_make() has left it */
    Scratch *scratch;
    Stage *earlier;     /* or NULL */
    StageBuild *build;  /* or NULL */
    bool roles_refused; /* it has been reported that the globals will fail */
    Report *report;

    BuildDigests *digests; /* by row of the copy's databases */
    bool held_back;
} CopyUpgrade;

/*
 * False if it could not be carried out.  Whatever would fail the real upgrade is in the report.  A
 * signal that has stopped it is pending again.
 */
bool copy_upgrade_run(CopyUpgrade *upgrade, Error *error) MUST_CHECK;

#endif
