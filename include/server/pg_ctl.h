/*
 * pg_ctl looks at its server ten times a second, and so mostly waits for one that is up or down
 * already.  An upgrade does that eight times.  These two apply pg_ctl's own conditions, for a
 * caller that looks more often, and then kills the process "pg_ctl", which has nothing else left to
 * do. Both are false for a script in pg_ctl's place.
 */
#ifndef SERVER_PG_CTL_H
#define SERVER_PG_CTL_H

#include <stdbool.h>

bool pg_ctl_has_started(const void *datadir, int pg_ctl);

/* The server must have been running when pg_ctl was started. */
bool pg_ctl_has_stopped(const void *datadir, int pg_ctl);

#endif
