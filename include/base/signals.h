/*
 * The signals that stop a run.
 *
 * A process that must clean up after one keeps them blocked, so that it stays pending until the
 * event loop takes it.  Work that holds up the loop looks for it meanwhile, and gives up.
 */
#ifndef BASE_SIGNALS_H
#define BASE_SIGNALS_H

#include <signal.h>

#include "base/error.h"

#define SIGNALS_STOPPING_COUNT 3

/* How long a blocking wait may go without calling signals_check(). */
#define SIGNALS_CHECK_MS 50

/* A hangup that is ignored, as under nohup, is not among them. */
void signals_stopping(sigset_t *signals);

/* "how" is SIG_BLOCK or SIG_UNBLOCK. */
void signals_mask(int how);

/* Fails if one is pending, and leaves it so. */
bool signals_check(Error *error) MUST_CHECK;

/* Returns a pending one, which then no longer is; or 0. */
int signals_take(void);

/* For steps that no signal may cut short.  One that is pending is dropped. */
void signals_ignore(void);

/* After they were ignored: SIGINT and SIGTERM stay pending again. */
void signals_catch(void);

/* Gives all of them SIG_IGN or SIG_DFL, and unblocks them. */
void signals_release(const sigset_t *signals, void (*action)(int));

#endif
