/*
 * A plain upgrade leaves the same state of logical replication behind as stock pg_upgrade.  This
 * writes a script that restores it, and tells the operator to run that.  Nothing here fails a run.
 */
#ifndef UPGRADE_REPLICATION_STEPS_H
#define UPGRADE_REPLICATION_STEPS_H

#include "replication/replication_state.h"
#include "report/report.h"
#include "upgrade/upgrade_options.h"

/* Set the first two, and the rest to zero. */
typedef struct ReplicationSteps {
    const UpgradeOptions *options;
    Report *report;
    ReplicationState state;
    const char *script; /* once it has been written */
} ReplicationSteps;

/* An OldServerReader, whose context is the steps.  It always succeeds. */
bool replication_steps_write(void *context, const Endpoint *old, Error *error);

/* Prints nothing if there is nothing to restore. */
void replication_steps_print(const ReplicationSteps *steps);

void replication_steps_free(ReplicationSteps *steps);

#endif
