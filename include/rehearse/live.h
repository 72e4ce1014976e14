/* The running old server, of which a rehearsal only ever reads. */
#ifndef REHEARSE_LIVE_H
#define REHEARSE_LIVE_H

#include "replay/query.h"
#include "upgrade/engine.h"

typedef struct Live {
    Endpoint endpoint;
    const char *datadir;
    int version;
    Rows databases; /* OID and name of each that pg_upgrade would dump */

    /* What initdb must be told. */
    const char *superuser;
    const char *encoding;
    const char *collate;
    const char *ctype;
    const char *monetary;
    const char *provider; /* "c", "i" or "b" */
    const char *locale;   /* of the ICU or builtin provider */
    bool data_checksums;
    uint64_t wal_segment_mb;

    const char *wal_level;
    uint64_t replication_slots;
    uint64_t tablespaces;
    const char *preloaded_libraries;

    uint64_t locks_needed; /* by the dumps that may run at once */
    uint64_t locks_held;
    uint64_t lock_capacity;
    uint64_t *relations; /* by row of "databases" */
    uv_timer_t watch;
    Arena arena;
} Live;

/*
 * A NULL host or port is taken from the data directory's pid file.  Fails unless the server is
 * the one of that directory.  Call live_free() either way.
 */
bool live_open(Live *live, Endpoint endpoint, const char *datadir, Error *error) MUST_CHECK;

/* Refuses if the dumps would leave production too little of its lock table. */
bool live_check_locks(Live *live, size_t jobs, Error *error) MUST_CHECK;

/* Has the engine dump every database, as pg_upgrade would, into DIRECTORY/dump. */
bool live_start_dumps(Live *live, Engine *engine, const char *directory, Error *error) MUST_CHECK;

/* Must follow live_start_dumps(), whatever it returned, before the loop is closed. */
void live_end_dumps(Live *live);

/* Adds the options with which initdb makes a new cluster that matches. */
void live_initdb_options(const Live *live, const Major *major, Args *out);

void live_free(Live *live);

#endif
