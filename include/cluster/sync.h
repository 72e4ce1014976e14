/* Makes a cluster durable at less cost than initdb's fsync() of every file. */
#ifndef CLUSTER_SYNC_H
#define CLUSTER_SYNC_H

#include <time.h>

#include "base/error.h"

/*
 * Makes the cluster durable with one syncfs() for each of its file systems, where initdb would
 * fsync() every file.  False if that failed or cannot be trusted; initdb must then do its work.
 */
bool sync_cluster(const char *datadir);

/* The same, with that initdb if need be. */
bool sync_whole_cluster(const char *bindir, const char *datadir, Error *error) MUST_CHECK;

/* Makes a directory and all below it durable. */
bool sync_tree(const char *root, Error *error) MUST_CHECK;

/*
 * Makes durable what a stopped server has written with fsync off since the given time.  The control
 * file comes last, so that it never names a checkpoint that is not on the disk.  The files of
 * users' relations are not looked at: a server that writes to those must run with fsync on.
 */
bool sync_server_writes(const char *datadir, time_t since, Error *error) MUST_CHECK;

/* Whether syncfs() reports every failure on that release of Linux. */
bool sync_is_reliable_on(const char *release);

#endif
