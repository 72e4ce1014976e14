/* Rebuilds the indexes that the new version would read differently, as a part of a cutover. */
#ifndef CUTOVER_INDEXES_H
#define CUTOVER_INDEXES_H

#include "cluster/cluster.h"
#include "report/report.h"

/* Set the first three, and the rest to zero. */
typedef struct Indexes {
    const Cluster *old;
    const Cluster *new;
    Report *report;

    size_t count;        /* that must be rebuilt */
    size_t count_before; /* of those, before any client can connect */
} Indexes;

/* Before the outage: finds them in the running old server, and refuses if they take too long. */
bool indexes_plan(Indexes *indexes, Error *error) MUST_CHECK;

/* In the outage: looks again, in the old server that pg_upgrade has started. */
bool indexes_read(Indexes *indexes, const Endpoint *old, Error *error) MUST_CHECK;

/* Keeps queries from using them.  It changes only catalogs, so the way back stays open. */
bool indexes_invalidate(Indexes *indexes, const Endpoint *new, Error *error) MUST_CHECK;

/* On a server that no client can reach, and then on the one in service. */
bool indexes_rebuild_before(Indexes *indexes, const Endpoint *new, Error *error) MUST_CHECK;
bool indexes_rebuild_after(Indexes *indexes, const Endpoint *new, Error *error) MUST_CHECK;

void indexes_free(Indexes *indexes);

#endif
