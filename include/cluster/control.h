/* What pg_controldata says of a cluster. */
#ifndef CLUSTER_CONTROL_H
#define CLUSTER_CONTROL_H

#include "base/error.h"

/* All zeroes is a record that has not been read. */
typedef struct Control {
    const char *bindir;
    const char *datadir;
    const char *counters; /* pg_controldata's lines for them */
    bool shut_down;
    bool standby; /* one that was shut down cleanly */
    bool data_checksums;
    uint64_t wal_segment_bytes;
    Arena arena;
} Control;

/* Runs the cluster's pg_controldata. */
bool control_read(Control *control, const char *bindir, const char *datadir,
                  Error *error) MUST_CHECK;

/* Whether no object has ever been created in the cluster since initdb. */
bool control_is_pristine(const Control *control);

uint32_t control_next_xid(const Control *control);
uint32_t control_next_multixact(const Control *control);
uint32_t control_oldest_multixact(const Control *control);
uint64_t control_page_size(const Control *control);

void control_free(Control *control);

#endif
