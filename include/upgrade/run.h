/* A run of "upgrade": stock pg_upgrade as a child, and everything around it. */
#ifndef UPGRADE_RUN_H
#define UPGRADE_RUN_H

#include "base/settings.h"
#include "report/report.h"
#include "upgrade/run_context.h"

/* Set for pg_upgrade, in case that is a script which calls pg_hoist. */
#define RUN_MARK_VARIABLE "PG_HOIST_IS_PARENT"

typedef struct RunSpec {
    RunContext context; /* the caller's part of it */
    Settings settings;
    Args arguments;  /* the real pg_upgrade, and the options that were meant for it */
    bool accelerate; /* through stand-ins */
    bool untouched;  /* not even an option is added */
    bool check_only;
    bool initdb; /* only if it is not "untouched" */
} RunSpec;

/* Returns the exit status, having printed whatever there is to say. */
int run_upgrade(RunSpec *spec);

/*
 * The same as a part of a cutover, which holds the old cluster's lock and has the signals blocked.
 * The error is left to it, without advice, and a signal that has stopped the run stays pending.
 */
bool run_upgrade_within(RunSpec *spec, Report *report, Error *error) MUST_CHECK;

#endif
