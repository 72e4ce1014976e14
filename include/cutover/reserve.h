/* Disk space that is kept through the outage, so that a server can start after the disk fills. */
#ifndef CUTOVER_RESERVE_H
#define CUTOVER_RESERVE_H

#include "server/cluster_query.h"

/* All zeroes holds nothing.  The files have no name, so the space is freed when pg_hoist ends. */
typedef struct Reserve {
    int files[2];
    size_t count;
} Reserve;

/* Takes space beside the old cluster's data and beside its WAL. */
bool reserve_take(Reserve *reserve, const Cluster *old, Error *error) MUST_CHECK;

/* Whether either file system has less room left than is reserved on it. */
bool reserve_is_needed(const Reserve *reserve);

/* It may be repeated.  A process that was forked since reserve_take() must have ended. */
void reserve_release(Reserve *reserve);

#endif
