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
    const char *stage;
    const char *directory; /* to be created on the stage's file system, for the work in progress */
    const char *bindir;
    Major major;
    const char *datadir;      /* of the scratch cluster */
    const Endpoint *endpoint; /* its server, which may change from one call to the next */
    bool data_checksums;

    Manifest manifest;
    VEC(FileChecksum) built; /* which join the manifest's databases at the end */
    VEC(Rows) transferred;   /* for each of those */
    uint32_t dumper;
    size_t page_size;
    Args tablespaces; /* their OIDs */
    Map catalog_heaps;
    Map libraries;
} StageBuild;

/* While template1 is still as initdb made it. */
bool build_begin(StageBuild *build, Error *error) MUST_CHECK;

/*
 * After every restore has ended, and before the transfer: strips the database of what is refreshed,
 * freezes it, and takes its archive.  "digest" may be empty.  If it cannot be staged, only sets
 * "obstacle" to a clause that says why.
 */
bool build_add(StageBuild *build, uint32_t oid, const char *name, const char *archive,
               const char *digest, const char **obstacle, Error *error) MUST_CHECK;

/* Leaves a database of the earlier stage as it is. */
bool build_keep(StageBuild *build, const Manifest *earlier, uint32_t oid, Error *error) MUST_CHECK;

/* After the last build_add(), while the server still runs: keeps what the transfer would replace.
 */
bool build_prepare_transfer(StageBuild *build, Error *error) MUST_CHECK;

/* After pg_upgrade: makes the files independent of the scratch cluster. */
bool build_detach(StageBuild *build, Error *error) MUST_CHECK;

/* After that: replaces the stage. */
bool build_finish(StageBuild *build, Error *error) MUST_CHECK;

void build_free(StageBuild *build);

#endif
