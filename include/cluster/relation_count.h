/* How many relations each database of a cluster has, read from its files while it is down. */
#ifndef CLUSTER_RELATION_COUNT_H
#define CLUSTER_RELATION_COUNT_H

#include "base/mem.h"

typedef struct DatabaseCount {
    uint32_t oid;
    uint64_t relations; /* rows of pg_class, so with indexes and TOAST tables, less initdb's */
    uint64_t bytes;     /* of the catalogs that grow with the schema */
} DatabaseCount;

/* The caller frees "items". */
typedef VEC(DatabaseCount) RelationCounts;

/* What cannot be read counts as empty: these numbers only size settings and order work. */
void relation_counts_read(RelationCounts *counts, const char *datadir);

/* Most relations first, as relation_counts_read() leaves them. */
void relation_counts_sort(RelationCounts *counts);

/* The locks that "jobs" databases at once could need, at one for each relation. */
uint64_t relation_counts_locks(const RelationCounts *counts, size_t jobs);

/* The same where the number of jobs is unknown, and so taken to be large. */
uint64_t relation_counts_all_locks(const char *datadir);

uint64_t relation_counts_bytes(const RelationCounts *counts, uint32_t oid);

#endif
