/*
 * Rebuilds the indexes that the new version would read differently, as a part of a cutover.  Each
 * is invalid from before the new server first serves until it has been rebuilt.
 */
#ifndef CUTOVER_INDEXES_H
#define CUTOVER_INDEXES_H

#include "replication/replication_state.h"
#include "report/report.h"

/* A database that has such indexes, or in which one could be made. */
typedef struct StaleDatabase {
    char *name;
    Rows indexes; /* with the columns of stale_indexes.h */
} StaleDatabase;

/* Set the first three, and the rest to zero. */
typedef struct Indexes {
    const Cluster *old;
    const Cluster *new;
    Report *report;

    size_t count;        /* that must be rebuilt */
    size_t count_before; /* of those, before any client can connect */
    double seconds;      /* that those are expected to take */
    VEC(StaleDatabase) databases;
    Args harmless; /* the OIDs of the other databases */
    Buf tables;    /* the start of the query that finds them */
} Indexes;

/*
 * Before the outage: finds them in the running old server.  Refuses if one could not be rebuilt, or
 * if they take too long and the settings do not say when to rebuild them.  It may be repeated.
 */
bool indexes_plan(Indexes *indexes, Error *error) MUST_CHECK;

/*
 * In the outage: looks again, in the old server that pg_upgrade has started.  It makes
 * no connection if "databases" is empty.
 */
bool indexes_read(Indexes *indexes, const Endpoint *old, Error *error) MUST_CHECK;

/*
 * Adds statements that keep queries from using them, and that record the new versions of the
 * collations.  That is due even if "count" is 0.
 */
void indexes_invalidate(const Indexes *indexes, ReplicationState *state);

/* After indexes_plan(): the size of those that are rebuilt in the outage, and so of their WAL. */
uint64_t indexes_bytes_before(const Indexes *indexes);

/*
 * On a server that no client can reach, and then on the one in service.  An index that fails stays
 * invalid and does not stop the others.  The error's hint has the commands that are left to run.
 */
bool indexes_rebuild_before(Indexes *indexes, const Endpoint *new, Error *error) MUST_CHECK;
bool indexes_rebuild_after(Indexes *indexes, const Endpoint *new, Error *error) MUST_CHECK;

void indexes_free(Indexes *indexes);

#endif
