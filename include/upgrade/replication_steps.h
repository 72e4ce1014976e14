/*
 * A plain upgrade leaves the same state of logical replication behind as stock pg_upgrade.  This
 * writes a script that restores it, and tells the operator to run that.  Nothing here fails a run.
 */
#ifndef UPGRADE_REPLICATION_STEPS_H
#define UPGRADE_REPLICATION_STEPS_H

#include "replication/replication_state.h"
#include "report/report.h"
#include "upgrade/run_context.h"

typedef struct ReplicationSteps {
    RunContext *context;
    Report *report;
    ReplicationState state;
    const char *script; /* once it has been written */
} ReplicationSteps;

/* Sets the context's hooks.  The steps must not be moved afterwards. */
void replication_steps_attach(ReplicationSteps *steps, RunContext *context, Report *report);

/* Prints nothing if there is nothing to restore. */
void replication_steps_print(const ReplicationSteps *steps);

void replication_steps_free(ReplicationSteps *steps);

#endif
