/* Runs stock pg_upgrade as a child, passes its output on, and stops it on a signal. */
#ifndef UPGRADE_PG_UPGRADE_H
#define UPGRADE_PG_UPGRADE_H

#include "upgrade/coordinator.h"

/* Set for pg_upgrade, in case that is a script which calls pg_hoist. */
#define PG_UPGRADE_MARK_VARIABLE "PG_HOIST_IS_PARENT"

/*
 * Adds the command line: the caller's options, with pg_hoist's own for the servers before them.
 * The caller may add more, and of repeated options pg_upgrade takes the last.
 */
bool pg_upgrade_command(RunContext *context, Args *command) MUST_CHECK;

/*
 * Returns whether it has exited with 0.  With a coordinator, it calls the stand-ins.  If it fails
 * by itself, the context's error is left for pg_upgrade_explain() to set.
 */
bool pg_upgrade_run(RunContext *context, const Args *command, Coordinator *coordinator);

/* Once its servers have stopped: says why it has failed by itself. */
void pg_upgrade_explain(RunContext *context);

/* A whole step, for a command line that pg_hoist leaves to pg_upgrade without adding to it. */
RunResult pg_upgrade_run_untouched(const UpgradeOptions *options, Report *report, Error *error);

#endif
