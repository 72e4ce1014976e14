/*
 * Answers the stand-ins of one pg_upgrade, and hosts the engine for all its databases.
 *
 * With the pipeline, pg_upgrade is told at once that each dump is done and that the old server
 * has stopped, and goes on to prepare the new cluster.  Its first call of pg_restore starts all
 * restores.  Its last is answered only when every database is restored and verified, and the
 * old server is down with its counters unchanged: so a failure still comes before the transfer.
 */
#ifndef UPGRADE_COORDINATOR_H
#define UPGRADE_COORDINATOR_H

#include "base/settings.h"
#include "cluster/control.h"
#include "cluster/relation_count.h"
#include "engine/engine.h"
#include "standin/channel.h"
#include "upgrade/early_dumps.h"
#include "upgrade/run_context.h"

typedef enum OldServer {
    OLD_IN_USE,
    OLD_STOP_WANTED,
    OLD_STOPPING,
    OLD_STOPPED,
} OldServer;

typedef struct Waiter {
    Request *request;
    Database *database; /* NULL for the stop of the old server */
} Waiter;

/* Called once with the old server that pg_upgrade has started, which no client can reach. */
typedef struct OldServerReader {
    bool (*read)(void *context, const Endpoint *old, Error *error);
    void *context;
} OldServerReader;

/* What a rehearsal adds to the upgrade of its copy.  Such an upgrade lists every failure. */
typedef struct RehearsalHooks {
    Stage *earlier; /* used in place of the settings' stage; or NULL */

    /* Called when every restore has ended, while the new server is still running. */
    bool (*before_transfer)(void *context, const Engine *engine, Error *error);
    void *context;
} RehearsalHooks;

/* Called at most once.  "told" says whether pg_upgrade learns of it through a stand-in. */
typedef void CoordinatorFailure(void *host, const Error *error, bool told);

typedef struct Coordinator {
    /* Set by the caller before coordinator_open(). */
    RunContext *context;
    OldServerReader reader;
    Buf *files;                      /* gets those of all databases, for a standby kit */
    const RehearsalHooks *rehearsal; /* or NULL */
    StageFindings findings;

    /* For the caller to read. */
    bool restored; /* the last restore has been answered */

    const Settings *settings;
    CoordinatorFailure *failed;
    void *host;
    bool new_cluster_changed; /* it has passed pg_upgrade's checks */
    Engine engine;
    Channel *channel;
    Stage stage;
    RelationCounts counts;
    Control control;
    EarlyDumps early;
    const char *output_directory; /* pg_upgrade's */
    bool guessed_server;          /* the early dumps reach it as pg_upgrade's would */
    Map by_oid;
    VEC(Waiter) waiters;
    size_t early_databases;
    size_t dumps_asked;
    size_t dumps_finished;
    size_t restores_asked;
    size_t restores_finished;
    OldServer old_server;
    const char *stopped_control; /* its control file, when it had stopped */
    Args stop_arguments;
    Process *stopper;
    Buf stopper_output;
    Buf failure; /* as rendered for pg_upgrade's logs */
} Coordinator;

/* Writes the directories of stand-ins and starts to listen.  Close it either way. */
bool coordinator_open(Coordinator *coordinator, uv_loop_t *loop, CoordinatorFailure *failed,
                      void *host) MUST_CHECK;

/* Ends all work; from now on stand-ins fail with this error.  "failed" is not called. */
void coordinator_abort(Coordinator *coordinator, const Error *error);

/* After pg_upgrade has ended.  The loop must then run dry before coordinator_free(). */
void coordinator_close(Coordinator *coordinator);
void coordinator_free(Coordinator *coordinator);

#endif
