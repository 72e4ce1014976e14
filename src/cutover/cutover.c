#include "cutover/cutover.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/signals.h"
#include "base/tree.h"
#include "cluster/datadir.h"
#include "config/config_store.h"
#include "cutover/afterwards.h"
#include "cutover/completion.h"
#include "cutover/health.h"
#include "cutover/reserve.h"
#include "io/capture.h"
#include "io/guardian.h"
#include "io/private_directory.h"
#include "replication/replication_check.h"
#include "report/report_file.h"
#include "server/postmaster.h"
#include "server/private_server.h"
#include "state/rollback.h"
#include "upgrade/advice.h"
#include "upgrade/check_summary.h"
#include "upgrade/start_lock.h"
#include "upgrade/summary.h"

/* The new server is in service, but something that worked before does not work now. */
#define EXIT_UNHEALTHY 3

typedef struct Cutover {
    Preparation preparation;
    RunContext *context; /* the upgrade's */
    Report report;
    Service service;
    Followers followers;
    Consumers consumers;
    Indexes indexes;
    Completion completion;
    Health health;
    Reserve reserve;
    Guardian guardian;
    bool guarded;
    int lock;
    bool paused; /* the pause command has been tried, or would have been */
    bool upgraded;
    bool resumed;
    bool unhealthy;
    bool own_configuration; /* the operator has made or edited the new cluster's */
    int signal_number;
    Error error;
    Arena arena;
} Cutover;

/* After a SIGKILL.  The upgrade and the rehearsal have guardians of their own. */
static bool clean_up(const void *opaque)
{
    const Cutover *cutover = opaque;
    const char *directory = cutover->service.private_directory;

    private_server_clean_up(cutover->context->new.datadir, directory);
    return tree_remove(directory);
}

static bool claim_old_server(Cutover *cutover)
{
    Service *service = &cutover->service;
    Error *error = &cutover->error;

    if (!datadir_lock(service->old->datadir, 0, &cutover->lock, error) ||
        !report_open(&cutover->report, &cutover->preparation.upgrade.settings, error) ||
        (service->private_directory = private_directory_create(&cutover->arena, error)) == NULL)
        return false;
    cutover->guarded = true;
    cutover->report.is_cutover = true;
    if (cutover->context->transfer == TRANSFER_SWAP)
        log_line("warning: with --swap there is no way back once the files begin to move");
    return guardian_start(&cutover->guardian, (Duty){.clean_up = clean_up, .context = cutover},
                          error) &&
           service_open(service, error) && service_check_commands(service, error);
}

static bool timed(Cutover *cutover, const char *name, bool (*phase)(Cutover *cutover))
{
    double start = report_now(&cutover->report);
    bool ok = signals_check(&cutover->error) && phase(cutover);

    report_add_phase(&cutover->report, name, start);
    return ok;
}

static bool await_first_copies(Cutover *cutover)
{
    return replication_check_first_copies(&cutover->context->old, cutover->report.settings->timeout,
                                          &cutover->error);
}

/* These come last, because the rehearsal may have taken hours. */
static bool check_service(Cutover *cutover)
{
    const RunContext *context = cutover->context;
    const Service *service = &cutover->service;
    Error *error = &cutover->error;
    Cluster new = context->new;

    new.options = buf_text(&service->options.new);
    return followers_check_synchronous(&cutover->followers, &new, error) &&
           await_first_copies(cutover) && indexes_plan(&cutover->indexes, error) &&
           replication_check_new_cluster(&context->old, &new,
                                         indexes_bytes_before(&cutover->indexes),
                                         service->private_directory, error) &&
           consumers_check(&cutover->consumers, &service->endpoint, error) &&
           reserve_take(&cutover->reserve, &context->old, error);
}

/* It leaves the shutdown little to write.  The record keeps the old server's options. */
static bool checkpoint(Cutover *cutover)
{
    RunContext *context = cutover->context;

    record_prepare(&context->record, context->old.datadir, context->transfer, &cutover->arena);
    context->record.paused = cutover->report.settings->pause_command != NULL;
    return health_note(&cutover->health, &context->old, &cutover->error) &&
           record_write(&context->record, RECORD_BEGUN, context->old.datadir, context->new.datadir,
                        &cutover->arena, &cutover->error) &&
           query_one(&cutover->service.endpoint, "template1", "CHECKPOINT", NULL, &cutover->error);
}

static void begin_outage(Cutover *cutover)
{
    if (cutover->report.outage.start == 0)
        cutover->report.outage.start = report_now(&cutover->report);
}

static bool pause_clients(Cutover *cutover)
{
    cutover->paused = true;
    if (cutover->report.settings->pause_command != NULL)
        begin_outage(cutover);
    return service_pause(&cutover->service, &cutover->error);
}

static bool catch_up(Cutover *cutover)
{
    const Rows *slots = &cutover->followers.slots;
    const char **list = &cutover->context->record.slots;
    bool ok = followers_catch_up(&cutover->followers, &cutover->service.endpoint, &cutover->error);

    for (size_t i = 0; i < slots->count; i++)
        *list = arena_format(&cutover->arena, "%s%s%s", *list ? *list : "", *list ? ", " : "",
                             rows_text(slots, i, 0));
    return ok;
}

static void watch_shutdown(void *context)
{
    Cutover *cutover = context;

    consumers_watch(&cutover->consumers);
    followers_watch_shutdown(&cutover->followers);
}

static bool stop_old(Cutover *cutover)
{
    if (!consumers_begin_watch(&cutover->consumers, &cutover->service.endpoint, &cutover->error))
        return false;
    begin_outage(cutover);
    log_line("stopping the old server");

    bool ok =
        service_stop(&cutover->service, (CaptureTick){watch_shutdown, cutover}, &cutover->error);
    consumers_end_watch(&cutover->consumers);
    return ok && consumers_prove(&cutover->consumers, &cutover->error);
}

static bool upgrade(Cutover *cutover)
{
    RunSpec spec = cutover->preparation.upgrade;

    spec.initdb = false;
    cutover->completion = (Completion){.context = &spec.context,
                                       .private_directory = cutover->service.private_directory,
                                       .consumers = &cutover->consumers,
                                       .followers = &cutover->followers,
                                       .indexes = &cutover->indexes};
    spec.context.hooks = completion_hooks(&cutover->completion);
    cutover->own_configuration = !config_store_is_unedited(spec.context.new.datadir);
    cutover->upgraded = run_upgrade_within(&spec, &cutover->report, &cutover->error);
    return cutover->upgraded;
}

static bool has_old_stayed_down(Cutover *cutover)
{
    Situation situation;

    situation_read(&situation, cutover->service.old, cutover->service.new);

    bool ok = situation.old_state != OLD_IS_RUNNING && !situation.old_has_run;
    situation_free(&situation);
    return ok || start_lock_explain(&cutover->error);
}

/* After --swap the only way is forward.  From here on, each step brings a server back. */
static bool may_go_on(Cutover *cutover)
{
    if (cutover->context->transfer != TRANSFER_SWAP && !signals_check(&cutover->error))
        return false;
    signals_ignore();

    /* A start that fails half-way for lack of room would end the way back. */
    if (reserve_is_needed(&cutover->reserve))
        reserve_release(&cutover->reserve);
    return true;
}

/* A step that fails after the point of no return is a failed health check. */
static void record_step(Cutover *cutover, const char *name, const char *success, bool ok,
                        Error *failure)
{
    health_record(&cutover->health, name, success, ok ? NULL : failure);
    error_clear(failure);
}

/* An index that is not rebuilt stays invalid, so the new server may serve in any case. */
static bool rebuild_indexes(Cutover *cutover)
{
    Error failure = {0};

    record_step(cutover, "indexes", "the indexes have been rebuilt",
                completion_rebuild_indexes(&cutover->completion, cutover->service.new, &failure),
                &failure);
    return true;
}

/* A start command may fail although its server has come up. */
static bool start_server(Cutover *cutover, const Cluster *cluster, Error *error)
{
    Service *service = &cutover->service;

    if (service_start(service, cluster, error))
        return true;
    if (!postmaster_is_running(cluster->datadir) || !service_await(service, cluster, error))
        return false;
    report_warn(&cutover->report, NULL, error);
    error_clear(error);
    return true;
}

static bool start_new(Cutover *cutover)
{
    return start_server(cutover, cutover->service.new, &cutover->error) ||
           error_prefix(&cutover->error, "could not start the new server: ");
}

static bool run_resume_command(Cutover *cutover, Error *error)
{
    cutover->resumed = !cutover->paused || service_resume(&cutover->service, error);
    if (!cutover->resumed)
        return error_hint(
            error, "The clients may still be paused. Do by hand what the resume command does.");
    if (cutover->report.outage.start > 0)
        cutover->report.outage.end = report_now(&cutover->report);
    record_conclude(cutover->context->new.datadir, &cutover->arena);
    return true;
}

static bool resume_clients(Cutover *cutover)
{
    Error failure = {0};

    if (!run_resume_command(cutover, &failure))
        record_step(cutover, "resume command", NULL, false, &failure);
    return true;
}

static bool create_slots(Cutover *cutover)
{
    Followers *followers = &cutover->followers;

    followers_keep_wal(followers, &cutover->service.endpoint);
    if (error_is_set(&followers->trouble))
        health_record(&cutover->health, "slots", NULL, &followers->trouble);
    return true;
}

/* It has no time limit, so a signal must be able to end it.  The clients are resumed even then. */
static bool run_ready_command(Cutover *cutover)
{
    Error failure = {0};

    signals_catch();

    bool ok = service_ready(&cutover->service, &failure);
    if (!ok && signals_take() != 0)
        error_set(&failure, "the ready command was stopped by a signal");
    signals_ignore();
    if (!ok)
        error_hint(&failure, "Do by hand what the ready command has left undone.");
    record_step(cutover, "ready command", "the ready command has succeeded", ok, &failure);
    return true;
}

static void note_signal(Cutover *cutover)
{
    cutover->signal_number = signals_take();
    if (cutover->signal_number != 0)
        error_set(&cutover->error, "the cutover was stopped by signal %d: %s",
                  cutover->signal_number, strsignal(cutover->signal_number));
    signals_ignore();
}

static bool restart_old(Cutover *cutover, Situation *situation, Error *trouble)
{
    Service *service = &cutover->service;

    /* An upgrade that has neither finished nor disabled the old cluster has no claim on it. */
    if (!rollback_enable_old(situation, trouble)) {
        if (cutover->upgraded || situation->old_state > OLD_IS_STOPPED)
            return false;
        error_prefix(trouble, "the new cluster is of no use, and is not disabled: ");
        report_warn(&cutover->report, NULL, trouble);
        error_clear(trouble);
    }
    if (postmaster_is_running(service->old->datadir))
        return service_await(service, service->old, trouble);
    log_line("going back to the old server");
    return start_server(cutover, service->old, trouble) ||
           error_prefix(trouble, "could not start the old server again: ");
}

/* The failure's own message comes last, and ends with where things stand. */
static void go_back(Cutover *cutover)
{
    Error *error = &cutover->error;
    double start = report_now(&cutover->report);
    Situation situation;
    Error trouble = {0};

    reserve_release(&cutover->reserve);
    situation_read(&situation, cutover->service.old, cutover->service.new);
    if (restart_old(cutover, &situation, &trouble)) {
        cutover->report.serving = "old";
        if (!run_resume_command(cutover, &trouble)) {
            log_error(&trouble, "error");
            error_hint(error, "%s", trouble.hint.data);
        }
        if (!rollback_set_aside(&situation, &trouble))
            report_warn(&cutover->report, NULL, &trouble);
        error_hint(error,
                   "The old server is in service again, with every commit. Fix the cause, and %s",
                   cutover->own_configuration && situation_is_unstarted(&situation)
                       ? "prepare the new cluster again as you did before: your configuration "
                         "has been set aside with it. Only then repeat the command."
                       : "run the same command again.");
    } else {
        cutover->report.serving = NULL;
        buf_free(&error->hint);
        error_detail(error, "No server is in service, and the resume command has not been run: %s",
                     trouble.message.data);
        if (trouble.detail.length > 0)
            error_detail(error, "%s", trouble.detail.data);
        error_hint(
            error,
            "\"pg_hoist status\" with the same -b, -B, -d and -D says which server to start.");
    }
    report_add_phase(&cutover->report, "going back", start);
    error_clear(&trouble);
    situation_free(&situation);
}

/* Where commits wait for a standby, the outage lasts until the first of them has ended. */
static void end_outage(Cutover *cutover)
{
    Report *report = &cutover->report;
    bool commits = health_check_commit(&cutover->health, &cutover->service.endpoint);
    Buf duration = {0};

    if (cutover->followers.synchronous && cutover->resumed)
        report->outage.end = commits ? report_now(report) : 0;
    clock_describe(report->outage.end - report->outage.start, &duration);
    if (report->outage.end > 0)
        log_line("the new server is in service, after an outage of %s%s", duration.data,
                 cutover->followers.synchronous
                     ? ", which lasted until a synchronous standby followed"
                     : "");
    buf_free(&duration);
}

static void finish(Cutover *cutover)
{
    Report *report = &cutover->report;
    const Service *service = &cutover->service;
    Indexes *indexes = &cutover->indexes;
    Error failure = {0};

    signals_catch();
    end_outage(cutover);
    if (cutover->preparation.owns_stage)
        tree_remove(report->settings->stage);

    double start = report_now(report);
    afterwards_analyze(&service->endpoint, cutover->context->major, report);
    start = report_add_phase(report, "analyze", start);
    health_check_services(&cutover->health, &service->endpoint, service->new_log);
    report_add_phase(report, "health", start);
    if (indexes->count > indexes->count_before)
        record_step(cutover, "indexes", "the indexes have been rebuilt concurrently",
                    indexes_rebuild_after(indexes, &service->endpoint, &failure), &failure);
    summary_print_times(report);
    afterwards_list(&cutover->followers, service->new->datadir, cutover->context->transfer, report);
    cutover->unhealthy = !health_is_good(&cutover->health, &cutover->error);
}

static void cut_over(Cutover *cutover, bool check_only)
{
    /* While the old server serves. */
    if (!claim_old_server(cutover))
        return;
    cutover->report.serving = "old";
    if (!preparation_examine(&cutover->preparation, &cutover->error) ||
        !await_first_copies(cutover) || !preparation_run(&cutover->preparation, &cutover->error) ||
        !check_service(cutover) || (!check_only && !timed(cutover, "checkpoint", checkpoint))) {
        note_signal(cutover);
        error_detail(&cutover->error, "The old server has not been touched, and is in service.");
        return;
    }
    if (check_only)
        return;

    /* The outage. */
    if (!timed(cutover, "pause", pause_clients) || !timed(cutover, "catch up", catch_up) ||
        !timed(cutover, "stop", stop_old) || !timed(cutover, "upgrade", upgrade) ||
        !may_go_on(cutover) || !has_old_stayed_down(cutover) ||
        (cutover->indexes.count_before > 0 && !timed(cutover, "reindex", rebuild_indexes)) ||
        !timed(cutover, "start", start_new)) {
        note_signal(cutover);
        go_back(cutover);
        return;
    }

    /* The point of no return: the new cluster has run. */
    cutover->report.serving = "new";
    reserve_release(&cutover->reserve);
    timed(cutover, "slots", create_slots);
    if (cutover->report.settings->ready_command != NULL)
        timed(cutover, "ready", run_ready_command);
    timed(cutover, "resume", resume_clients);
    finish(cutover);
}

static int tell_result(Cutover *cutover, bool check_only)
{
    bool failed = error_is_set(&cutover->error);

    report_write_or_warn(&cutover->report, failed ? &cutover->error : NULL);
    if (check_only || cutover->report.failures.count > 0)
        check_summary_list(&cutover->report);
    if (failed)
        log_error(&cutover->error, "error");
    else if (check_only)
        log_line("the cutover is prepared; the same command without --check takes the outage");
    return cutover->signal_number ? 128 + cutover->signal_number
           : cutover->unhealthy   ? EXIT_UNHEALTHY
           : failed               ? EXIT_FAILURE
                                  : EXIT_SUCCESS;
}

int cutover_run(const CutoverSpec *spec)
{
    Cutover cutover = {.lock = -1};
    RunSpec *upgrade = &cutover.preparation.upgrade;

    cutover.preparation = (Preparation){.upgrade = spec->upgrade,
                                        .rehearse = spec->rehearse,
                                        .service = &cutover.service,
                                        .report = &cutover.report};
    upgrade->arguments = (Args){0};
    args_add_all(&upgrade->arguments, spec->upgrade.arguments.items);
    cutover.context = &upgrade->context;
    cutover.service = (Service){
        .settings = &upgrade->settings, .old = &upgrade->context.old, .new = &upgrade->context.new};
    cutover.followers = (Followers){.old = &upgrade->context.old, .report = &cutover.report};
    cutover.consumers = (Consumers){.old = &upgrade->context.old,
                                    .fifo_directory = upgrade->context.new.datadir,
                                    .seconds = upgrade->settings.timeout};
    cutover.indexes = (Indexes){
        .old = &upgrade->context.old, .new = &upgrade->context.new, .report = &cutover.report};
    cutover.health.report = &cutover.report;
    report_init(&cutover.report, &upgrade->settings);
    (void)signal(SIGHUP, SIG_IGN);
    signals_mask(SIG_BLOCK);

    cut_over(&cutover, spec->upgrade.check_only);
    if (cutover.guarded)
        guardian_finish(&cutover.guardian, false);

    int status = tell_result(&cutover, spec->upgrade.check_only);
    if (cutover.lock >= 0)
        close(cutover.lock);
    reserve_release(&cutover.reserve);
    health_free(&cutover.health);
    completion_free(&cutover.completion);
    indexes_free(&cutover.indexes);
    consumers_free(&cutover.consumers);
    followers_free(&cutover.followers);
    service_free(&cutover.service);
    report_free(&cutover.report);
    args_free(&upgrade->arguments);
    arena_free(&cutover.preparation.arena);
    error_clear(&cutover.error);
    arena_free(&cutover.arena);
    return status;
}
