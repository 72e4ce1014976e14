/*
 * What a cutover adds to pg_upgrade's work before any client can connect: logical replication, and
 * the indexes that must be rebuilt.  A cluster that has neither is not started for this.
 */
#ifndef CUTOVER_COMPLETION_H
#define CUTOVER_COMPLETION_H

#include "cutover/followers.h"
#include "cutover/indexes.h"
#include "replication/consumers.h"
#include "replication/replication_state.h"
#include "upgrade/run_context.h"

/* Set all but the last, which is zero. */
typedef struct Completion {
    RunContext *context; /* the upgrade's, which only the hooks use */
    const char *private_directory;
    const Consumers *consumers;
    Followers *followers;
    Indexes *indexes;

    ReplicationState replication;
} Completion;

/* For the upgrade.  These change only catalogs, and so leave the way back open. */
RunHooks completion_hooks(Completion *completion);

/* After the upgrade.  Under --link it ends the way back, since the server writes to linked files.
 */
bool completion_rebuild_indexes(Completion *completion, const Cluster *new,
                                Error *error) MUST_CHECK;

void completion_free(Completion *completion);

#endif
