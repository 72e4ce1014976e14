/* pg_upgrade's checks, and pg_hoist's own pre-upgrade checks. */
#ifndef UPGRADE_CHECK_H
#define UPGRADE_CHECK_H

#include "report/report.h"
#include "upgrade/upgrade_options.h"

/* All zeroes is the check of a plain upgrade. */
typedef struct CheckRequest {
    const char *live_port; /* of the running old server, if the options may not name it */
    bool completed; /* slots and indexes will be seen to, and the new server put into service */
} CheckRequest;

/* Adds every finding to the report.  Both kinds of checks run, whatever the other has said. */
RunResult check_run(const UpgradeOptions *options, CheckRequest request, Report *report,
                    Error *error);

/*
 * Prints the old cluster's objects, and the jobs, locks and memory that an upgrade would use.
 * Trouble is only a warning, since the checks have passed.
 */
void check_print_sizes(const Cluster *old, uint64_t jobs);

#endif
