/* Refuses, while the old server serves, logical replication that would not survive a cutover. */
#ifndef REPLICATION_REPLICATION_CHECK_H
#define REPLICATION_REPLICATION_CHECK_H

#include "server/cluster_query.h"

/* Gives subscribed tables so many seconds to finish their first copy. */
bool replication_check_first_copies(const Cluster *old, uint64_t seconds, Error *error) MUST_CHECK;

/*
 * Whether the new cluster can hold the old one's slots and origins.  It must be unused and shut
 * down, and its options must be those that it will serve with.  "wal_bytes" are written there
 * before any consumer can connect.
 */
bool replication_check_new_cluster(const Cluster *old, const Cluster *new, uint64_t wal_bytes,
                                   const char *private_directory, Error *error) MUST_CHECK;

#endif
