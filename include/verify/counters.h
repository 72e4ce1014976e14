/*
 * The cluster-wide facts: the old cluster's counters, and its transaction status files.
 *
 * pg_upgrade reads the counters before it starts the old server, and upgrade mode does not make
 * that server read-only.  If anything in it uses an XID, the new cluster hands that XID out again.
 */
#ifndef VERIFY_COUNTERS_H
#define VERIFY_COUNTERS_H

#include "cluster/control.h"

/* Between stand-ins the record is a versioned file in pg_upgrade's directory of dumps. */
bool counters_are_saved(const char *dump_directory);
bool counters_save(const Control *control, const char *dump_directory, Error *error) MUST_CHECK;
bool counters_load(Control *control, const char *dump_directory, Error *error) MUST_CHECK;

/* Checks that the old server has shut down cleanly, and has the recorded counters. */
bool counters_check_unmoved(const Control *recorded, Error *error) MUST_CHECK;

/*
 * Checks that the new cluster still has every pg_xact and pg_multixact segment of the old, and
 * optionally that they say the same of the old transactions.
 */
bool counters_check_status(const Control *recorded, const char *new_datadir, bool contents,
                           Error *error) MUST_CHECK;

#endif
