/*
 * Where one step of an upgrade takes place: a private directory, and a guardian that cleans up.
 * The caller of a step holds the old cluster's lock, and keeps the stopping signals blocked.
 */
#ifndef UPGRADE_RUN_CONTEXT_H
#define UPGRADE_RUN_CONTEXT_H

#include <time.h>

#include "io/guardian.h"
#include "report/report.h"
#include "state/record.h"
#include "upgrade/upgrade_options.h"

typedef struct RunContext {
    /* Set by the caller, with the rest zero.  The context must not be moved afterwards. */
    const UpgradeOptions *options;
    Report *report;
    Error *error;   /* gets the first failure */
    Record *record; /* NULL for a step that changes neither cluster's data */

    /* Set by run_context_open(). */
    time_t started;
    const char *run_directory;
    const char *old_standins;
    const char *new_standins;
    const char *old_socket_directory; /* the old server's own, in a pipeline */
    const char *old_socket_link;      /* where pg_upgrade looks for that server's socket */
    const char *stock_socket_directory;
    Args earlier_logs;
    Guardian guardian;
    bool guarded;
    int lock;

    /* Set by pg_upgrade_run(). */
    int status;            /* pg_upgrade's; -1 if it has not run */
    bool failed_by_itself; /* and not because pg_hoist has stopped it */
    bool killed;
    int signal_number;

    Arena arena;
} RunContext;

/* Locks the new data directory against another pg_hoist.  Call run_context_close() either way. */
bool run_context_open(RunContext *context) MUST_CHECK;

/* Stops the step's servers, and removes the private directory.  It may be repeated. */
void run_context_clean_up(RunContext *context);

/* Cleans up.  The step has succeeded unless its error is set. */
RunResult run_context_close(RunContext *context);

/* Takes a pending signal, if there is one, as the step's failure. */
void run_context_take_signal(RunContext *context);

/* For a pg_upgrade that has succeeded although it was told to stop.  A signal is pending again. */
void run_context_succeed(RunContext *context);

/* Appends text in which every temporary path is what stock pg_upgrade would have used. */
void run_context_hide_paths(const RunContext *context, Span text, Buf *out);

bool run_context_record(const RunContext *context, RecordStep step, Error *error) MUST_CHECK;

/* Whether the old server runs, or pg_upgrade has started it in this run anyway. */
bool run_context_has_started_old(const RunContext *context);

/* Whether the old cluster can be asked after pg_upgrade, without changing more than that has. */
bool run_context_may_ask_old(const RunContext *context);

/* Tells the clean-up that the new cluster has passed pg_upgrade's checks, and so has no table. */
void run_context_mark_accepted(const RunContext *context);

/* A file of this name in the private directory tells the clean-up that --swap has succeeded. */
#define RUN_FINISHED_MARK "finished"

void run_context_remove_socket_link(const RunContext *context);

/* pg_upgrade's directory of logs for this run, in the arena; or NULL if there is none. */
const char *run_context_log_directory(const RunContext *context, Arena *arena);

#endif
