/* Turns the databases of a scratch cluster into a stage.  docs/internals/stage.md gives the
 * invariants. */
#ifndef STAGE_BUILD_H
#define STAGE_BUILD_H

#include "base/major.h"
#include "base/map.h"
#include "io/query.h"
#include "stage/manifest.h"

typedef struct StageBuild {
    /* Set by the caller. */
    const char *directory;
    const char *bindir;
    Major major;
    const char *datadir; /* of the scratch cluster */
    const Endpoint *endpoint;
    bool data_checksums;

    Manifest manifest;
    size_t page_size;
    Args tablespaces; /* their OIDs */
    Map catalog_heaps;
    Map libraries;
} StageBuild;

/* While template1 is still as initdb made it, and the tablespaces exist. */
bool build_begin(StageBuild *build, Error *error) MUST_CHECK;

/*
 * After every restore has ended: strips the database of what is refreshed, freezes it, and takes
 * its archive.  If it cannot be staged, only sets "obstacle" to a clause that says why.
 */
bool build_add(StageBuild *build, uint32_t oid, const char *name, const char *archive,
               const char **obstacle, Error *error) MUST_CHECK;

/* After a clean shutdown, and the removal of the files that pg_upgrade transfers. */
bool build_finish(StageBuild *build, Error *error) MUST_CHECK;

void build_free(StageBuild *build);

#endif
