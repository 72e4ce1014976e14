/* Turns a scratch cluster into a stage.  docs/internals/stage.md gives the invariants. */
#ifndef STAGE_BUILD_H
#define STAGE_BUILD_H

#include "base/major.h"
#include "base/map.h"
#include "cluster/cluster.h"
#include "io/query.h"
#include "proof/census.h"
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
    bool statistics; /* the upgrade imports them */

    Manifest manifest;
    VEC(FileChecksum) built; /* which join the manifest's databases at the end */
    VEC(Rows) transferred;   /* for each of those */
    uint32_t dumper;
    size_t page_size;
    Map libraries;
} StageBuild;

/* While template1 is still as initdb made it. */
bool build_begin(StageBuild *build, Error *error) MUST_CHECK;

/* Either may be empty. */
typedef struct BuildDigests {
    Buf schema;
    Buf traffic;
} BuildDigests;

/* What is known of the old cluster's catalogs as a whole.  The census may be empty. */
bool build_add_shared(StageBuild *build, const Census *census, const BuildDigests *digests,
                      Error *error) MUST_CHECK;

/* After every restore has ended, and before the transfer.  It takes the database's archive. */
bool build_add(StageBuild *build, uint32_t oid, const char *name, const char *archive,
               const BuildDigests *digests, Error *error) MUST_CHECK;

/* After the last build_add(), while the server still runs: keeps what the transfer would replace.
 */
bool build_prepare_transfer(StageBuild *build, Error *error) MUST_CHECK;

/* After pg_upgrade: makes the files independent of the scratch cluster. */
bool build_detach(StageBuild *build, const Cluster *scratch, const char *private_directory,
                  Error *error) MUST_CHECK;

/* After that: replaces the stage.  pg_upgrade has left its scripts in "working_directory". */
bool build_finish(StageBuild *build, const char *working_directory, Error *error) MUST_CHECK;

void build_free(StageBuild *build);

#endif
