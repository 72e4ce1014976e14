/* The running old server, of which a rehearsal only ever reads. */
#ifndef REHEARSE_LIVE_H
#define REHEARSE_LIVE_H

#include "config/identity.h"
#include "engine/engine.h"

typedef struct Live {
    Endpoint endpoint;
    const char *datadir;
    Major major;
    Rows databases; /* OID and name of each that pg_upgrade would dump */

    Identity identity;
    const char *wal_level;
    uint64_t replication_slots;
    uint64_t tablespaces;
    const char *preloaded_libraries;

    uint64_t locks_needed; /* by the dumps that may run at once */
    uint64_t locks_held;
    uint64_t lock_capacity;

    /* By row of "databases". */
    uint64_t *relations;
    bool *unchanged; /* since the stage was made, so that it is neither locked nor dumped */

    DigestLayout digest_layout;

    /* While the dumps run. */
    Engine *engine;
    uv_timer_t watch;
    unsigned ticks;
    Connection *watcher;
    bool asked;
    const char *waiting; /* the database whose dump the watcher has ended */

    Arena arena;
} Live;

/*
 * Fails unless the server runs, and is the one of the cluster's directory.  "major" is the new
 * cluster's.  Call live_free() either way.
 */
bool live_open(Live *live, Cluster cluster, Major major, Error *error) MUST_CHECK;

/* Sets "unchanged" by the digests.  Whatever fails here only means that a database is dumped. */
void live_compare_with_stage(Live *live, const Stage *stage);

/* Refuses if the dumps would leave production too little of its lock table. */
bool live_check_locks(Live *live, size_t jobs, Error *error) MUST_CHECK;

/* Has the engine dump every other database, as pg_upgrade would, into DIRECTORY/dump. */
bool live_start_dumps(Live *live, Engine *engine, const char *directory, Error *error) MUST_CHECK;

/* Must follow live_start_dumps(), whatever it returned, before the loop is closed. */
void live_end_dumps(Live *live);

void live_free(Live *live);

#endif
