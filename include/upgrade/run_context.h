/* Where a run of "upgrade" takes place: the two clusters, and its private directory. */
#ifndef UPGRADE_RUN_CONTEXT_H
#define UPGRADE_RUN_CONTEXT_H

#include <time.h>

#include "base/major.h"
#include "base/settings.h"
#include "server/cluster_query.h"
#include "state/record.h"

/* What the caller adds to an upgrade.  Each may be NULL, and a failure of either fails the run. */
typedef struct RunHooks {
    /* Called once with the old server that pg_upgrade has started, which no client can reach. */
    bool (*read_old)(void *context, const Endpoint *old, Error *error);

    /* Called after pg_upgrade has ended, and before the upgrade is recorded as finished. */
    bool (*complete_new)(void *context, Error *error);
    void *context;
} RunHooks;

typedef struct RunContext {
    /* Set by the caller.  Paths are absolute; a data directory is NULL if it was not found. */
    Cluster old;
    Cluster new;
    Major major;                  /* of the new cluster, if the command line was understood */
    const char *socket_directory; /* the caller's choice, or NULL */
    int old_port;
    Transfer transfer;
    bool no_statistics;
    bool verbose;
    bool sync_method_given;
    bool copy_config;
    const char *waldir; /* or NULL */
    bool supervised;    /* the caller holds the lock and the signals, and tells the result */
    Record record;      /* unless the caller has prepared it, run_context_open() does */
    RunHooks hooks;

    /* Set by run_context_open(). */
    time_t started;
    const char *run_directory;
    const char *old_standins;
    const char *new_standins;
    const char *old_socket_directory; /* the old server's own, in a pipeline */
    const char *old_socket_link;      /* where pg_upgrade looks for that server's socket */
    const char *stock_socket_directory;
    Args earlier_tablespace_directories;
    Args earlier_logs;
    int locks[2];
    Arena arena;
} RunContext;

/*
 * Locks both data directories against another pg_hoist, and makes the private directory.  The
 * locks die with the last process that holds them.  Call run_context_close() either way.
 */
bool run_context_open(RunContext *context, Error *error) MUST_CHECK;
void run_context_close(RunContext *context);

/* Appends text in which every temporary path is what stock pg_upgrade would have used. */
void run_context_hide_paths(const RunContext *context, Span text, Buf *out);

/* Records the step, which for the first two is only for "status" and "rollback" to know. */
bool run_context_record(RunContext *context, RecordStep step, Error *error) MUST_CHECK;

/* Appends the options for each of pg_upgrade's starts of the old server and of the new. */
bool run_context_server_options(const RunContext *context, Buf *old, Buf *new,
                                Error *error) MUST_CHECK;

/* Whether the old server runs, or pg_upgrade has started it in this run anyway. */
bool run_context_has_started_old(const RunContext *context);

/* Tells the clean-up that the new cluster has passed pg_upgrade's checks, and so has no table. */
void run_context_mark_accepted(const RunContext *context);

/* Whether emptying the new directory would remove more than a cluster and its configuration. */
bool run_context_new_holds_other_files(const RunContext *context);

void run_context_remove_socket_link(const RunContext *context);

/* Adds the directories of the new cluster's major in the old cluster's tablespaces. */
void run_context_list_tablespace_directories(const RunContext *context, Args *out);

/* pg_upgrade's directory of logs for this run, in the arena; or NULL if there is none. */
const char *run_context_log_directory(const RunContext *context, Arena *arena);

/* Once no child is left: stops the servers, and removes every trace of the private directory. */
bool run_context_clean_up(const RunContext *context);

#endif
