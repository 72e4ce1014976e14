/*
 * The state of logical replication that pg_upgrade leaves behind, as statements that restore it.
 *
 * From an old cluster before 17 that is every logical slot, and each subscription's tables,
 * position and enabled state.  From any version it is the replication origins that belong to no
 * subscription.
 */
#ifndef REPLICATION_REPLICATION_STATE_H
#define REPLICATION_REPLICATION_STATE_H

#include "base/major.h"
#include "server/cluster_query.h"

/* In the new data directory, until it has been run. */
#define REPLICATION_SCRIPT "pg_hoist.restore_replication.sh"

/* Each can be repeated without harm, and changes only catalogs. */
typedef struct ReplicationStatement {
    const char *database;
    const char *sql;
} ReplicationStatement;

/* All zeroes is a cluster with nothing to restore. */
typedef struct ReplicationState {
    VEC(ReplicationStatement) statements;
    Args slots;
    Args subscriptions;
    Args origins;
    Args unfinished; /* a description of each table that is left out, being in its first copy */
    Arena arena;
} ReplicationState;

/* The positions are final only if the server runs without logical replication workers. */
bool replication_state_read(ReplicationState *state, const Endpoint *old, Major old_major,
                            Error *error) MUST_CHECK;

/* Whether a stopped cluster has a logical slot, or may have one. */
bool replication_state_has_slots(const char *datadir);

/*
 * Adds what pg_upgrade itself would have brought along from 17 on: the logical slots, and the
 * positions of the subscriptions.  Fails where that would refuse a slot.  The server must be in
 * upgrade mode.
 */
bool replication_state_read_transferred(ReplicationState *state, const Endpoint *old,
                                        Major old_major, Error *error) MUST_CHECK;

/* For another change of the catalogs that is due at the same moment.  The texts are copied. */
void replication_state_add(ReplicationState *state, const char *database, const char *sql);

/* No client may have written to the new cluster, or its slots would begin too late. */
bool replication_state_restore(const ReplicationState *state, const Endpoint *new,
                               Error *error) MUST_CHECK;

/*
 * Writes a shell script that does the same, in a private start of the stopped new cluster, unless
 * there is nothing to do.  It must be written before any file is transferred: after --swap, nothing
 * else could tell what a killed run has left undone.
 */
bool replication_state_write_script(const ReplicationState *state, const Cluster *new,
                                    Error *error) MUST_CHECK;
void replication_state_remove_script(const Cluster *new);

void replication_state_free(ReplicationState *state);

#endif
