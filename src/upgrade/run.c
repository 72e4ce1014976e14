#include "upgrade/run.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "base/signals.h"
#include "cluster/bindir.h"
#include "cluster/datadir.h"
#include "io/guardian.h"
#include "kit/pack.h"
#include "preflight/preflight.h"
#include "report/report_file.h"
#include "server/postmaster.h"
#include "state/record.h"
#include "upgrade/advice.h"
#include "upgrade/cause.h"
#include "upgrade/check_summary.h"
#include "upgrade/coordinator.h"
#include "upgrade/initdb.h"
#include "upgrade/relay.h"
#include "upgrade/replication_steps.h"
#include "upgrade/start_lock.h"
#include "upgrade/summary.h"

/* How long pg_upgrade gets to end by itself once a stand-in has told it of a failure. */
#define PATIENCE_MS 3000

/* In the private directory: a --swap has succeeded. */
#define FINISHED_MARK "finished"

typedef struct Run {
    RunSpec *spec;
    uv_loop_t loop;
    Report *report;
    bool guarded; /* the guardian has been started, or at least tried */
    bool looping; /* the loop is open */
    sigset_t stopping;
    Guardian guardian;
    Coordinator coordinator;
    PriorState prior;
    int signal_fd; /* readable while a signal is pending */
    uv_poll_t signals;
    uv_timer_t patience;

    Buf old_options;
    Buf new_options;
    KitManifest kit;
    ReplicationSteps replication;
    Process *pg_upgrade;
    Relay relay;
    bool killed;
    int status;  /* pg_upgrade's */
    Error error; /* the first failure of our own */
    int signal_number;
} Run;

static void kill_pg_upgrade(Run *run)
{
    run->killed |= run->pg_upgrade != NULL;
    process_kill(run->pg_upgrade);
}

static void on_patience(uv_timer_t *timer)
{
    kill_pg_upgrade(timer->data);
}

static void note_signal(Run *run, int signal_number)
{
    if (signal_number == 0 || run->signal_number != 0)
        return;
    run->signal_number = signal_number;
    error_set(&run->error, "the upgrade was stopped by signal %d: %s", signal_number,
              strsignal(signal_number));
}

/* The failure may be that of blocking work which gave way to a signal. */
static void on_coordinator_failed(Coordinator *coordinator, const Error *error, bool told)
{
    Run *run = container_of(coordinator, Run, coordinator);

    error_copy(&run->error, error);
    note_signal(run, signals_take());
    if (told && run->signal_number == 0)
        uv_timer_start(&run->patience, on_patience, PATIENCE_MS, 0);
    else
        kill_pg_upgrade(run);
}

/* The caller has set the error. */
static void abort_run(Run *run)
{
    kill_pg_upgrade(run);
    if (run->spec->accelerate)
        coordinator_abort(&run->coordinator, &run->error);
}

static void on_signal(uv_poll_t *handle, int status, int events)
{
    Run *run = handle->data;
    int signal_number = signals_take();

    if (signal_number == 0)
        return;
    if (run->coordinator.restored && run->spec->context.transfer == TRANSFER_SWAP) {
        log_line("warning: not stopping: --swap is moving the files, and to stop now would leave "
                 "neither cluster usable");
        return;
    }
    if (!error_is_set(&run->error))
        note_signal(run, signal_number);
    abort_run(run);
}

/*
 * Whoever closed the output is no longer following the run, so it stops while that is free.
 * After the last restore nothing of ours may fail it: some callers then drop the new cluster,
 * which after --swap is the only copy of the data.
 */
static void relay(Run *run, int fd, Span bytes, bool last)
{
    int failure = relay_write(&run->relay, fd, bytes, last);

    if (failure == 0)
        return;

    const char *cause = strerror(failure);
    if (run->coordinator.restored || !run->spec->accelerate || run->spec->context.supervised) {
        log_line("warning: could not write to standard output: %s", cause);
    } else if (!error_is_set(&run->error)) {
        error_set(&run->error, "could not write to standard output: %s", cause);
        abort_run(run);
    }
}

static void on_output(void *context, Span bytes)
{
    relay(context, STDOUT_FILENO, bytes, false);
}

static void on_errors(void *context, Span bytes)
{
    relay(context, STDERR_FILENO, bytes, false);
}

static void close_handles(Run *run)
{
    if (run->spec->accelerate)
        coordinator_close(&run->coordinator);
    uv_close((uv_handle_t *)&run->patience, NULL);
}

static void on_exit_of_pg_upgrade(void *context, int status)
{
    Run *run = context;

    run->pg_upgrade = NULL;
    run->status = status;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        relay(run, fd, span_of(""), true);
    close_handles(run);
}

static void add_option(Args *arguments, const char *option, const char *value)
{
    args_add(arguments, option);
    args_add(arguments, value);
}

/* Of repeated options, pg_upgrade takes the last. */
static void build_command(const Run *run, Args *command)
{
    const RunSpec *spec = run->spec;
    const RunContext *context = &spec->context;

    /* If this process is killed, --swap is left to finish, and must survive losing its output. */
    if (context->transfer == TRANSFER_SWAP)
        args_add_all(command, (char *[]){"/bin/sh", "-c",
                                         ("trap '' PIPE; \"$@\" && : >\"$0/" FINISHED_MARK "\""),
                                         (char *)context->run_directory, NULL});
    args_add(command, spec->arguments.items[0]);

    /* It joins the values of -o and of -O, so the caller's come later and win. */
    if (!spec->untouched) {
        add_option(command, "-o", run->old_options.data);
        add_option(command, "-O", run->new_options.data);
    }
    args_add_all(command, spec->arguments.items + 1);
    if (spec->accelerate) {
        add_option(command, "-b", context->old_standins);
        add_option(command, "-B", context->new_standins);
    }
    if (spec->initdb || context->supervised)
        add_option(command, "-U", context->new.endpoint.user);
    if (!spec->untouched) {
        char *jobs = mem_format("%" PRIu64, spec->settings.jobs);

        add_option(command, "-j", jobs);
        free(jobs);
        if (context->socket_directory == NULL)
            add_option(command, "-s", context->run_directory);
    }
}

static bool watch_signals(Run *run)
{
    sigset_t wanted;

    signals_stopping(&wanted);
    run->signal_fd = signalfd(-1, &wanted, SFD_CLOEXEC);

    int result = run->signal_fd < 0 ? uv_translate_sys_error(errno)
                                    : uv_poll_init(&run->loop, &run->signals, run->signal_fd);
    if (result != 0)
        return error_set(&run->error, "could not watch for signals: %s", uv_strerror(result));
    run->signals.data = run;
    uv_poll_start(&run->signals, UV_READABLE, on_signal);
    uv_unref((uv_handle_t *)&run->signals);
    return true;
}

static bool start_pg_upgrade(Run *run)
{
    RunSpec *spec = run->spec;
    Args command = {0};
    Args environment = {0};

    advice_read_prior(&spec->context, &run->prior);
    spec->context.record.kit_file = spec->settings.standby_kit;
    run->looping =
        (!spec->accelerate || !run->prior.new_pristine ||
         run_context_record(&spec->context, RECORD_BEGUN, &run->error)) &&
        (spec->untouched || run_context_server_options(&spec->context, &run->old_options,
                                                       &run->new_options, &run->error)) &&
        signals_check(&run->error) && pool_open_loop(&run->loop, &run->error) && watch_signals(run);
    if (!run->looping)
        return false;

    /* A standby would restore the segment that has the kit's checkpoint, and replay past it. */
    if (spec->settings.standby_kit != NULL && !spec->untouched)
        buf_format(&run->old_options, " -c archive_command=%s",
                   major_has(datadir_major(spec->context.old.datadir), FEATURE_ARCHIVE_LIBRARY)
                       ? " -c archive_library="
                       : "");
    report_enter_phase(run->report, spec->untouched ? NULL : "checks");
    uv_timer_init(&run->loop, &run->patience);
    run->patience.data = run;
    run->coordinator = (Coordinator){
        .context = &spec->context, .settings = &spec->settings, .failed = on_coordinator_failed};
    run->relay =
        (Relay){.context = &spec->context,
                .progress = spec->accelerate ? &run->coordinator.engine.monitor.progress : NULL};
    build_command(run, &command);
    process_set_variable(&environment, RUN_MARK_VARIABLE, "1");
    if (spec->context.supervised)
        process_ask_for_english(&environment);
    if (!spec->accelerate || coordinator_open(&run->coordinator, &run->loop, &run->guardian.watcher,
                                              run->report, &run->error))
        run->pg_upgrade = process_start(&run->loop,
                                        &(ProcessSpec){.arguments = command.items,
                                                       .environment = environment.items,
                                                       .output = on_output,
                                                       .errors = on_errors,
                                                       .exited = on_exit_of_pg_upgrade,
                                                       .context = run,
                                                       .watcher = &run->guardian.watcher},
                                        &run->error);
    if (run->pg_upgrade == NULL)
        close_handles(run);
    args_free(&command);
    args_free(&environment);
    return run->pg_upgrade != NULL;
}

/* pg_upgrade leads, and the coordinator answers its calls.  Without stand-ins it runs to its end.
 */
static bool check_dump_and_restore(Run *run)
{
    while (run->pg_upgrade != NULL && !run->coordinator.restored)
        uv_run(&run->loop, UV_RUN_ONCE);
    return run->coordinator.restored;
}

static void transfer_files(Run *run)
{
    while (run->pg_upgrade != NULL)
        uv_run(&run->loop, UV_RUN_ONCE);
}

static void close_loop(Run *run)
{
    uv_run(&run->loop, UV_RUN_DEFAULT);
    report_enter_phase(run->report, NULL);
    uv_close((uv_handle_t *)&run->signals, NULL);
    uv_run(&run->loop, UV_RUN_DEFAULT);
    close(run->signal_fd);
    uv_loop_close(&run->loop);
    if (run->spec->accelerate)
        coordinator_free(&run->coordinator);
}

/* The new cluster is asked only if it was unused, and the old only if that changes nothing more. */
static bool prepare_preflight(Run *run, Cluster *new, Preflight *preflight)
{
    const RunContext *context = &run->spec->context;

    *new = context->new;
    if (!run->prior.new_pristine)
        new->datadir = NULL;
    *preflight = (Preflight){.old = &context->old,
                             .new = new,
                             .target = context->new.datadir,
                             .transfer = context->transfer,
                             .recreates_slots = context->supervised,
                             .private_directory = context->run_directory,
                             .report = run->report};
    return !run->spec->untouched && run->status >= 0 && run->signal_number == 0 &&
           run_context_has_started_old(context) &&
           datadir_major(context->old.datadir) == bindir_major(context->old.bindir);
}

/* Whatever pg_upgrade's checks have said, so that one run shows all that there is to fix. */
static void check_beforehand(Run *run)
{
    Preflight preflight;
    Cluster new;

    if (run->spec->check_only && run->status < 128 && prepare_preflight(run, &new, &preflight))
        preflight_run(&preflight);
    if (run->spec->check_only)
        note_signal(run, signals_take());
}

static void explain_pg_upgrade(Run *run)
{
    const RunSpec *spec = run->spec;

    process_error(&run->error, "pg_upgrade", run->status);
    if (spec->untouched || run->status > 128)
        return;
    cause_explain(&spec->context, &run->error);

    /* pg_upgrade names only the first difference that it finds, and not the cure. */
    if (run->coordinator.dumps_asked == 0)
        initdb_diagnose(&spec->context, &run->error);
}

static void blame_settings(Run *run)
{
    Preflight preflight;
    Cluster new;

    if (!run->spec->check_only && !run->coordinator.restored &&
        prepare_preflight(run, &new, &preflight) &&
        !postmaster_is_running(preflight.old->datadir)) {
        /* The private directory is gone by now, and any other serves. */
        preflight.private_directory = "/";
        preflight_blame_settings(&preflight, &run->error);
    }
}

/*
 * Some supervisors remove a lock file that no server has written.  The new cluster has not run, so
 * the old one is whole, and gets its control file back.  After --swap the only way is forward.
 */
static bool has_old_stayed_down(Run *run)
{
    RunContext *context = &run->spec->context;
    const char *old = context->old.datadir;
    Arena *arena = &context->arena;
    bool disabled = !file_exists_in(old, CONTROL_FILE);

    if (context->transfer == TRANSFER_SWAP ||
        (!postmaster_is_running(old) &&
         text_is(record_control(arena, old, disabled ? CONTROL_FILE_DISABLED : CONTROL_FILE),
                 context->record.old_control)))
        return true;
    return file_rename_durably(path_join(arena, context->new.datadir, CONTROL_FILE),
                               path_join(arena, context->new.datadir, CONTROL_FILE_ABANDONED),
                               &run->error) &&
           (!disabled || file_rename_durably(path_join(arena, old, CONTROL_FILE_DISABLED),
                                             path_join(arena, old, CONTROL_FILE), &run->error)) &&
           start_lock_explain(&run->error);
}

static bool complete_new_cluster(Run *run)
{
    const RunHooks *hooks = &run->spec->context.hooks;

    return !run->spec->accelerate ||
           (has_old_stayed_down(run) &&
            (hooks->complete_new == NULL || hooks->complete_new(hooks->context, &run->error)));
}

/* Settles the status and the error, once nothing is running any more. */
static int conclude(Run *run, bool ran)
{
    const RunSpec *spec = run->spec;
    const RunContext *context = &spec->context;
    int status = run->signal_number ? 128 + run->signal_number : EXIT_FAILURE;

    if (spec->check_only && run->status == 0 && !error_is_set(&run->error))
        report_count_failures(run->report, &run->error);

    /* A signal may have come just too late to stop anything. */
    if (ran && run->status == 0 &&
        (spec->check_only && !spec->untouched ? !error_is_set(&run->error)
                                              : !spec->accelerate || run->coordinator.restored)) {
        error_clear(&run->error);
        if (complete_new_cluster(run))
            return EXIT_SUCCESS;
    }
    if (!error_is_set(&run->error) && run->status == 0) {
        error_set(&run->error, "pg_upgrade reported success, but its restores were not verified");
    } else if (!error_is_set(&run->error)) {
        status = run->status;
        explain_pg_upgrade(run);
    }
    blame_settings(run);
    if (context->supervised)
        return status;
    if (ran && context->old.datadir != NULL && context->new.datadir != NULL && !spec->check_only)
        advice_explain(context, &run->prior, run->coordinator.new_cluster_changed, &run->error);
    if (!ran)
        advice_explain_refusal(context, &run->error);
    if (ran && spec->settings.stage != NULL && manifest_is_used(spec->settings.stage))
        error_hint(&run->error,
                   "The stage has already been used. Rehearse again, or leave out --stage.");
    return status;
}

static void hide_paths(const RunContext *context, Buf *text)
{
    Buf hidden = {0};

    run_context_hide_paths(context, buf_span(text), &hidden);
    buf_free(text);
    *text = hidden;
}

/* Nobody else would record the end of a --swap that has outlived this process. */
static bool clean_up(const void *opaque)
{
    const RunContext *context = opaque;
    Arena arena = {0};
    Error unheard = {0};
    Record record;

    if (file_exists_in(context->run_directory, FINISHED_MARK) &&
        record_read(&record, context->new.datadir, &arena, &unheard) &&
        record.step == RECORD_RESTORED && record_has_last_start(&record, context->new.datadir))
        (void)!record_write(&record, RECORD_UPGRADED, context->old.datadir, context->new.datadir,
                            &arena, &unheard);
    error_clear(&unheard);
    arena_free(&arena);
    return run_context_clean_up(context);
}

/* Interrupting --swap would leave neither cluster usable, so that pg_upgrade may finish. */
static bool is_swapping(const void *opaque)
{
    const RunContext *context = opaque;

    return context->transfer == TRANSFER_SWAP && channel_is_retired(context->run_directory);
}

static bool start_guardian(Run *run)
{
    signals_stopping(&run->stopping);
    signals_mask(SIG_BLOCK);
    run->guarded = true;
    return guardian_start(&run->guardian, (Duty){clean_up, is_swapping, &run->spec->context},
                          &run->error);
}

/* A failure to lock the clusters says more than one to open the report, and so replaces it. */
static bool claim_clusters(Run *run)
{
    bool reporting = run->spec->context.supervised ||
                     report_open(run->report, &run->spec->settings, &run->error);

    return run_context_open(&run->spec->context, &run->error) && start_guardian(run) && reporting;
}

static bool prepare_kit(Run *run)
{
    RunContext *context = &run->spec->context;
    const char *path = run->spec->settings.standby_kit;

    return path == NULL ||
           ((run->spec->check_only ||
             pack_note_checkpoint(&run->kit, &context->old, &context->arena, &run->error)) &&
            ((context->supervised && !run->spec->check_only) ||
             pack_check_room(path, &context->old, &run->error)));
}

/* The cluster is upgraded whatever happens here.  Only a server of this run may have touched it. */
static void write_kit_and_record(Run *run)
{
    RunContext *context = &run->spec->context;
    const char *path = run->spec->settings.standby_kit;
    double start = report_now(run->report);
    Error trouble = {0};

    if (!record_has_last_start(&context->record, context->new.datadir))
        error_set(&trouble, "the new server has been started meanwhile");
    if (error_is_set(&trouble) || !run_context_record(context, RECORD_UPGRADED, &trouble)) {
        error_prefix(&trouble, "could not record the end of the upgrade: ");
        report_warn(run->report, NULL, &trouble);
    }
    if (path != NULL) {
        run->report->kit_written =
            record_has_last_start(&context->record, context->new.datadir) &&
            pack_write(path, run->kit, &context->new, buf_span(&run->coordinator.files), &trouble);
        report_add_phase(run->report, "standby kit", start);
    }
    if (path != NULL && !run->report->kit_written) {
        error_prefix(&trouble, "there is no standby kit: ");
        error_hint(&trouble, "Rebuild each standby from the new server.");
        report_warn_for_later(run->report, NULL, &trouble);
    }
    error_clear(&trouble);
}

static bool provide_new_cluster(Run *run)
{
    return !run->spec->initdb || initdb_provide(&run->spec->context, run->report, &run->error);
}

static void stop_servers(Run *run)
{
    if (run->looping)
        close_loop(run);
    if (!run->guarded)
        return;
    if (run->status < 0)
        note_signal(run, signals_take());

    /* What is left is brief, and decides the status: no signal may cut it short. */
    if (!run->spec->context.supervised)
        signals_release(&run->stopping, SIG_IGN);
    if (!guardian_finish(&run->guardian, run->killed || run->status > 128))
        log_line("warning: a server of this upgrade is still shutting down");
}

static void tell_result(Run *run, int status)
{
    const RunSpec *spec = run->spec;

    report_write_or_warn(run->report, status ? &run->error : NULL);
    if (spec->check_only)
        check_summary_list(run->report);
    if (status == EXIT_SUCCESS)
        replication_steps_print(&run->replication);
    if (status != EXIT_SUCCESS) {
        /* pg_upgrade may have been stopped in the middle of a line. */
        if (run->killed)
            (void)!file_write_all(STDERR_FILENO, "\n", 1);
        log_error(&run->error, "error");
    } else if (spec->check_only && !spec->untouched) {
        signals_release(&run->stopping, SIG_DFL);
        check_summary_print(&spec->context.old, spec->settings.jobs);
    } else if (spec->accelerate &&
               (spec->settings.progress != PROGRESS_OFF || run->report->differences > 0)) {
        summary_print(&spec->context, run->report);
    }
}

static int upgrade(Run *run)
{
    RunSpec *spec = run->spec;

    spec->settings.pipeline &= !spec->untouched;
    if (claim_clusters(run) && prepare_kit(run) && provide_new_cluster(run) &&
        start_pg_upgrade(run) && check_dump_and_restore(run)) {
        /*
         * The point of no return.  Every database is verified, and pg_upgrade goes on to disable
         * the old cluster.  No trouble of pg_hoist's own may fail the run from here on.
         */
        transfer_files(run);
    }
    check_beforehand(run);
    stop_servers(run);

    int status = conclude(run, run->status >= 0);
    if (status == EXIT_SUCCESS && spec->accelerate)
        write_kit_and_record(run);
    hide_paths(&spec->context, &run->error.message);
    hide_paths(&spec->context, &run->error.detail);
    return status;
}

static void free_run(Run *run)
{
    error_clear(&run->error);
    buf_free(&run->old_options);
    buf_free(&run->new_options);
    buf_free(&run->coordinator.files);
    control_free(&run->prior.new_control);
    run_context_close(&run->spec->context);
}

int run_upgrade(RunSpec *spec)
{
    Report report;
    Run run = {.spec = spec, .report = &report, .status = -1};

    replication_steps_attach(&run.replication, &spec->context, &report);

    int status = upgrade(&run);
    tell_result(&run, status);
    replication_steps_free(&run.replication);
    free_run(&run);
    report_free(&report);
    return status;
}

bool run_upgrade_within(RunSpec *spec, Report *report, Error *error)
{
    Run run = {.spec = spec, .report = report, .status = -1};

    spec->context.supervised = true;

    bool ok = upgrade(&run) == EXIT_SUCCESS;
    if (run.signal_number != 0)
        (void)raise(run.signal_number);
    if (run.killed)
        (void)!file_write_all(STDERR_FILENO, "\n", 1);
    error_copy(error, &run.error);
    free_run(&run);
    return ok;
}
