/* Has the new version's pg_resetwal give the new cluster the old one's counters. */
#ifndef SWITCH_RESET_H
#define SWITCH_RESET_H

#include "cluster/cluster.h"
#include "cluster/control.h"

typedef struct Reset {
    Counters counters;       /* the old cluster's, with the offset that pg_multixact now has */
    uint64_t stage_next_xid; /* with its epoch */
    size_t page_size;
    char first_segment[32]; /* of the new WAL */
} Reset;

/* Asks the old version's pg_resetwal, which changes nothing.  No pid file may be in the way. */
bool reset_find_first_segment(Reset *reset, const Cluster *old, Error *error) MUST_CHECK;

/* These two sync all that they write. */
bool reset_counters(const Reset *reset, const Cluster *new, Error *error) MUST_CHECK;

/* Once the new cluster has the old one's pg_xact: extends that to the next XID. */
bool reset_extend_status(const Reset *reset, const char *datadir, Error *error) MUST_CHECK;

#endif
