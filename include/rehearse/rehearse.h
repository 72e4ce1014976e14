/* Upgrades a copy of the running old server's catalogs, to find out what the real upgrade will do.
 */
#ifndef REHEARSE_REHEARSE_H
#define REHEARSE_REHEARSE_H

#include "report/report.h"
#include "upgrade/upgrade_options.h"

typedef struct RehearsalRequest {
    const Cluster *configured_like; /* whose configuration the scratch cluster gets; or NULL */
    bool checks_beforehand;         /* it makes pg_hoist's pre-upgrade checks too */
    bool follows_another;           /* which has just passed, so only the schema can have changed */
    bool outdated;                  /* the stage is known to be, whatever its digests say */
    bool leaves_stage;              /* the stage is used as an upgrade would, and is not changed */
} RehearsalRequest;

/*
 * With a stage, the upgraded catalogs are kept; of an earlier stage, only the databases that have
 * changed are dumped again.  Of the new cluster, only the programs and the file system are looked
 * at.  The work runs at a low priority.  The caller keeps the stopping signals blocked.
 */
RunResult rehearse_run(const UpgradeOptions *options, RehearsalRequest request, Report *report,
                       Error *error);

/* Rehearses what has changed since the stage was made, and prints which databases it would serve.
 */
RunResult rehearse_check_stage(const UpgradeOptions *options, Error *error);

#endif
