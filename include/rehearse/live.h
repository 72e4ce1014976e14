/* The running old server, of which a rehearsal only ever reads. */
#ifndef REHEARSE_LIVE_H
#define REHEARSE_LIVE_H

#include "config/identity.h"
#include "stage/digest.h"
#include "stage/stage.h"

typedef struct Live {
    Cluster cluster; /* with a complete endpoint */
    Major major;
    Rows databases; /* OID and name of each that pg_upgrade would dump */

    Identity identity;
    const char *wal_level;
    uint64_t replication_slots;
    const char *preloaded_libraries;
    uint64_t lock_capacity;

    DigestLayout digest_layout;
    Arena arena;
} Live;

/*
 * Fails unless the server runs, and is the one of the cluster's directory.  "major" is the new
 * cluster's.  Call live_free() either way.
 */
bool live_open(Live *live, Cluster cluster, Major major, Error *error) MUST_CHECK;

/*
 * Adds the OID of each database whose digest is the stage's.  Whatever fails here only means that a
 * database is rehearsed again.
 */
void live_find_unchanged(Live *live, const Stage *stage, Map *unchanged);

/*
 * Whether the stage also has the roles and databases as they are now, and with "traffic" also the
 * statistics, frozen XIDs, file numbers and large objects.
 */
bool live_is_staged(const Live *live, const Stage *stage, bool traffic);

void live_free(Live *live);

#endif
