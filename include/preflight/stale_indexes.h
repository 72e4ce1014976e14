/*
 * Finds the indexes that the new version would read differently from how they were built.  Only
 * the old cluster's catalogs are read.  docs/indexes.md lists the causes.
 */
#ifndef PREFLIGHT_STALE_INDEXES_H
#define PREFLIGHT_STALE_INDEXES_H

#include "base/major.h"
#include "server/cluster_query.h"

/* The columns of "stale".  A row whose index is 0 says that such an index could be made. */
enum {
    STALE_INDEX,    /* its OID */
    STALE_NAME,     /* qualified and quoted */
    STALE_CAUSE,    /* a clause that can follow "since" */
    STALE_ENFORCES, /* "t" for a unique index, and for that of an exclusion constraint */
    STALE_METHOD,
    STALE_COMPUTED, /* "t" if it has expressions */
    STALE_TABLE,    /* its OID */
    STALE_REMEDY,   /* the commands without which it cannot be rebuilt, or nothing */
    STALE_COLUMNS
};

/*
 * Appends, as one line, the tables of expressions_add_tables() and two more:
 *
 *   stale (id, name, cause, ...)  a row for each index, with the columns above
 *   stale_vectors (name, cause)   columns of stored tsvector values, which REINDEX does not change
 *
 * The new cluster is asked for the versions of its collations, unless its "datadir" is NULL.  It
 * must be unused.
 */
bool stale_indexes_add_tables(Major old_major, const Cluster *new, Buf *sql,
                              Error *error) MUST_CHECK;

#endif
