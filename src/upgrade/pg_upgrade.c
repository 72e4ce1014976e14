#include "upgrade/pg_upgrade.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "base/quote.h"
#include "base/signals.h"
#include "cluster/datadir.h"
#include "server/postmaster.h"
#include "server/server_settings.h"
#include "upgrade/cause.h"
#include "upgrade/relay.h"

/* How long pg_upgrade gets to end by itself once a stand-in has told it of a failure. */
#define PATIENCE_MS 3000

typedef struct Run {
    RunContext *context;
    Coordinator *coordinator; /* or NULL */
    uv_loop_t loop;
    int signal_fd; /* readable while a signal is pending */
    uv_poll_t signals;
    uv_timer_t patience;
    Process *process;
    Relay relay;
} Run;

/*
 * Only the clusters' owner can open these servers' sockets.  The new superuser has no password
 * until the roles are restored, and a password file may name the old server by its usual port.
 *
 * The new cluster may have production's configuration.  What its server says must reach
 * pg_upgrade's log, and a live old server must keep its pid file and its memory.
 */
static void add_server_options(const RunContext *context, const char *rules, Buf *old, Buf *new)
{
    const UpgradeOptions *options = context->options;

    buf_format(old, "-c hba_file=%s ", rules);
    buf_format(new, SERVER_NO_ARCHIVING " %s-c external_pid_file=%s/external.pid ", old->data,
               context->run_directory);
    if (context->record != NULL)
        buf_format(new, "-c %s ", context->record->mark);
    server_settings_undo_production(options->major, new);
    if (postmaster_is_running(options->old.datadir))
        buf_add_text(new, " -c shared_buffers=128MB -c huge_pages=off");

    /* A standby would restore the segment that has the kit's checkpoint, and replay past it. */
    if (options->settings.standby_kit != NULL)
        buf_format(old, "-c archive_command= %s",
                   major_has(datadir_major(options->old.datadir), FEATURE_ARCHIVE_LIBRARY)
                       ? "-c archive_library="
                       : "");
    buf_add_char(old, ' ');
    buf_add_char(new, ' ');
    quote_within_double_quotes(old, options->old_inherited ? options->old_inherited : "");
    quote_within_double_quotes(new, options->new_inherited ? options->new_inherited : "");
}

/* pg_upgrade joins the values of -o and of -O, so the caller's come later and win. */
bool pg_upgrade_command(RunContext *context, Args *command)
{
    const UpgradeOptions *options = context->options;
    char *rules = path_join(&context->arena, context->run_directory, "pg_hba.conf");
    char *jobs = arena_format(&context->arena, "%" PRIu64, options->settings.jobs);
    Buf old = {0};
    Buf new = {0};

    add_server_options(context, rules, &old, &new);
    args_add_all(command,
                 (char *[]){(char *)options->pg_upgrade, "-o", old.data, "-O", new.data, NULL});
    args_add_all(command, options->passed);
    args_add_all(command, (char *[]){"-j", jobs, NULL});
    if (options->superuser != NULL)
        args_add_all(command, (char *[]){"-U", (char *)options->superuser, NULL});
    if (options->socket_directory == NULL)
        args_add_all(command, (char *[]){"-s", (char *)context->run_directory, NULL});
    buf_free(&old);
    buf_free(&new);
    return file_replace(rules, span_of("local all all trust\n"), 0600, context->error);
}

static bool is_restored(const Run *run)
{
    return run->coordinator != NULL && run->coordinator->restored;
}

static void kill_process(Run *run)
{
    run->context->killed |= run->process != NULL;
    process_kill(run->process);
}

static void on_patience(uv_timer_t *timer)
{
    kill_process(timer->data);
}

/* The failure may be that of blocking work which gave way to a signal. */
static void on_coordinator_failed(void *opaque, const Error *error, bool told)
{
    Run *run = opaque;

    error_copy(run->context->error, error);
    run_context_take_signal(run->context);
    if (told && run->context->signal_number == 0)
        uv_timer_start(&run->patience, on_patience, PATIENCE_MS, 0);
    else
        kill_process(run);
}

/* The caller has set the error. */
static void abort_run(Run *run)
{
    kill_process(run);
    if (run->coordinator != NULL)
        coordinator_abort(run->coordinator, run->context->error);
}

static void on_signal(uv_poll_t *handle, int status, int events)
{
    Run *run = handle->data;

    if (is_restored(run) && run->context->options->transfer == TRANSFER_SWAP) {
        if (signals_take() != 0)
            log_line("warning: not stopping: --swap is moving the files, and to stop now would "
                     "leave neither cluster usable");
        return;
    }

    /* A run that has failed already keeps its error, and the signal only ends the waiting. */
    if (error_is_set(run->context->error)) {
        if (signals_take() != 0)
            abort_run(run);
        return;
    }
    run_context_take_signal(run->context);
    if (run->context->signal_number != 0)
        abort_run(run);
}

/*
 * Whoever closed the output is no longer following the run, so it stops while that costs nothing.
 * After the last restore nothing of ours may fail it: some callers then drop the new cluster,
 * which after --swap is the only copy of the data.
 */
static void relay(Run *run, int fd, Span bytes, bool last)
{
    RunContext *context = run->context;
    int failure = relay_write(&run->relay, fd, bytes, last);

    if (failure == 0)
        return;
    if (run->coordinator == NULL || is_restored(run) || context->options->outlives_terminal) {
        log_line("warning: could not write to standard output: %s", strerror(failure));
    } else if (!error_is_set(context->error)) {
        error_set(context->error, "could not write to standard output: %s", strerror(failure));
        abort_run(run);
    }
}

static void on_output(void *run, Span bytes)
{
    relay(run, STDOUT_FILENO, bytes, false);
}

static void on_errors(void *run, Span bytes)
{
    relay(run, STDERR_FILENO, bytes, false);
}

static void close_handles(Run *run)
{
    if (run->coordinator != NULL)
        coordinator_close(run->coordinator);
    uv_close((uv_handle_t *)&run->patience, NULL);
}

static void on_end(void *opaque, int status)
{
    Run *run = opaque;

    run->process = NULL;
    run->context->status = status;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        relay(run, fd, span_of(""), true);
    close_handles(run);
}

static bool watch_signals(Run *run)
{
    sigset_t wanted;

    signals_stopping(&wanted);
    run->signal_fd = signalfd(-1, &wanted, SFD_CLOEXEC);

    int result = run->signal_fd < 0 ? uv_translate_sys_error(errno)
                                    : uv_poll_init(&run->loop, &run->signals, run->signal_fd);
    if (result != 0)
        return error_set(run->context->error, "could not watch for signals: %s",
                         uv_strerror(result));
    run->signals.data = run;
    uv_poll_start(&run->signals, UV_READABLE, on_signal);
    uv_unref((uv_handle_t *)&run->signals);
    return true;
}

static void start(Run *run, const Args *command)
{
    RunContext *context = run->context;
    Coordinator *coordinator = run->coordinator;
    Args environment = {0};

    uv_timer_init(&run->loop, &run->patience);
    run->patience.data = run;
    run->relay = (Relay){.context = context,
                         .progress = coordinator ? &coordinator->engine.monitor.progress : NULL};
    process_set_variable(&environment, PG_UPGRADE_MARK_VARIABLE, "1");
    if (context->options->english)
        process_ask_for_english(&environment);
    if (coordinator == NULL ||
        coordinator_open(coordinator, &run->loop, on_coordinator_failed, run))
        run->process =
            process_start(&run->loop,
                          &(ProcessSpec){.arguments = command->items,
                                         .environment = environment.items,
                                         .directory = context->options->working_directory,
                                         .output = on_output,
                                         .errors = on_errors,
                                         .exited = on_end,
                                         .context = run,
                                         .watcher = &context->guardian.watcher},
                          context->error);
    if (run->process == NULL)
        close_handles(run);
    args_free(&environment);
}

bool pg_upgrade_run(RunContext *context, const Args *command, Coordinator *coordinator)
{
    Run run = {.context = context, .coordinator = coordinator};

    if (!signals_check(context->error) || !pool_open_loop(&run.loop, context->error) ||
        !watch_signals(&run))
        return false;
    start(&run, command);
    uv_run(&run.loop, UV_RUN_DEFAULT);
    report_enter_phase(context->report, NULL);
    uv_close((uv_handle_t *)&run.signals, NULL);
    uv_run(&run.loop, UV_RUN_DEFAULT);
    close(run.signal_fd);
    uv_loop_close(&run.loop);
    if (coordinator != NULL)
        coordinator_free(coordinator);
    context->failed_by_itself = context->status > 0 && !error_is_set(context->error);
    return context->status == 0;
}

void pg_upgrade_explain(RunContext *context)
{
    process_error(context->error, "pg_upgrade", context->status);
    if (context->status <= 128)
        cause_explain(context, context->error);
}

RunResult pg_upgrade_run_untouched(const UpgradeOptions *options, Report *report, Error *error)
{
    RunContext context = {.options = options, .report = report, .error = error};
    Args command = {0};

    args_add(&command, options->pg_upgrade);
    args_add_all(&command, options->passed);
    if (run_context_open(&context) && pg_upgrade_run(&context, &command, NULL))
        run_context_succeed(&context);
    else if (!error_is_set(error))
        process_error(error, "pg_upgrade", context.status);
    args_free(&command);
    return run_context_close(&context);
}
