/*
 * The cluster-wide facts: the old cluster's counters, and its transaction status files.
 *
 * pg_upgrade reads the counters before it starts the old server, and upgrade mode does not make
 * that server read-only.  If anything in it uses an XID, the new cluster hands that XID out again.
 */
#ifndef UPGRADE_CONTROL_H
#define UPGRADE_CONTROL_H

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

/* Runs the old cluster's pg_controldata. */
bool control_read(Control *control, const char *bindir, const char *datadir,
                  Error *error) MUST_CHECK;

/* Whether no object has ever been created in the cluster since initdb. */
bool control_is_pristine(const Control *control);

uint32_t control_next_xid(const Control *control);
uint32_t control_next_multixact(const Control *control);

/* Between stand-ins the record is a versioned file in pg_upgrade's directory of dumps. */
bool control_is_saved(const char *dump_directory);
bool control_save(const Control *control, const char *dump_directory, Error *error) MUST_CHECK;
bool control_load(Control *control, const char *dump_directory, Error *error) MUST_CHECK;

/* Checks that the old server has shut down cleanly, and has the recorded counters. */
bool control_check_counters(const Control *recorded, Error *error) MUST_CHECK;

/*
 * Checks that the new cluster still has every pg_xact and pg_multixact segment of the old, and
 * optionally that they say the same of the old transactions.
 */
bool control_check_status(const Control *recorded, const char *new_datadir, bool contents,
                          Error *error) MUST_CHECK;

void control_free(Control *control);

#endif
