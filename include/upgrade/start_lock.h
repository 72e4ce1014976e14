/*
 * Keeps the old server from being started while its files are transferred.
 *
 * pg_upgrade disables the old cluster only some time after the last restore, and under --copy not
 * at all.  A supervisor that has not been told of the upgrade may start the server at any moment.
 * So pg_hoist takes the server's own lock file.  One that a power cut has left is stale, like any
 * other, and the server replaces it.
 */
#ifndef UPGRADE_START_LOCK_H
#define UPGRADE_START_LOCK_H

#include "base/error.h"

/* Fails if a server has the lock.  "mark" tells this run's lock file from any other. */
bool start_lock_take(const char *datadir, const char *mark, Error *error) MUST_CHECK;

/* Leaves any other lock file alone. */
void start_lock_release(const char *datadir, const char *mark);

/* Sets the error for an old server that has been started nonetheless. */
bool start_lock_explain(Error *error);

#endif
