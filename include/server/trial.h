/* Servers that are started only to judge a configuration. */
#ifndef SERVER_TRIAL_H
#define SERVER_TRIAL_H

#include "server/cluster_query.h"

/*
 * Starts and stops the server of a cluster that holds nothing.  It is small, takes no connection
 * from outside, archives nothing and runs no background worker.  On failure the error is the
 * server's complaint, with its log as the detail.
 */
bool trial_start(const Cluster *cluster, const char *private_directory, Error *error) MUST_CHECK;

/* Makes an empty cluster inside the private directory, in place of an earlier one, for the programs
 * in cluster->bindir. */
bool trial_create(Cluster *cluster, uint64_t segment_bytes, const char *private_directory,
                  Arena *arena, Error *error) MUST_CHECK;

#endif
