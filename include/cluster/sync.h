/* A faster final sync. */
#ifndef CLUSTER_SYNC_H
#define CLUSTER_SYNC_H

#include <stdbool.h>

/*
 * Makes the cluster durable with one syncfs() for each of its file systems, where initdb would
 * fsync() every file.  False if that failed or cannot be trusted; initdb must then do its work.
 */
bool sync_cluster(const char *datadir);

/* Whether syncfs() reports every failure on that release of Linux. */
bool sync_is_reliable_on(const char *release);

#endif
