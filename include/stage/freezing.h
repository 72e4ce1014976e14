/*
 * Freezes every catalog row of an upgraded scratch cluster.  Its XIDs mean something else in the
 * old cluster's pg_xact, which the new cluster gets.
 */
#ifndef STAGE_FREEZING_H
#define STAGE_FREEZING_H

#include "base/error.h"
#include "cluster/cluster.h"

/* The cluster must be shut down, and is so again afterwards.  Its replication slots are removed. */
bool freezing_run(const Cluster *scratch, const char *private_directory, Error *error) MUST_CHECK;

#endif
