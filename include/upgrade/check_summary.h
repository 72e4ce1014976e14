/* What "upgrade --check" adds to pg_upgrade's checks. */
#ifndef UPGRADE_CHECK_SUMMARY_H
#define UPGRADE_CHECK_SUMMARY_H

#include "report/report.h"
#include "server/cluster_query.h"

/*
 * Prints the old cluster's objects, and the jobs, locks and memory that an upgrade would use.
 * Trouble is only a warning, since the checks have passed.
 */
void check_summary_print(const Cluster *old, uint64_t jobs);

/* Prints what was found and what was changed in the configuration, if anything. */
void check_summary_list(const Report *report);

#endif
