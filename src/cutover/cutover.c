#include "cutover/cutover.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/signals.h"
#include "base/tree.h"
#include "cluster/config_store.h"
#include "cluster/datadir.h"
#include "cluster/postmaster.h"
#include "cutover/afterwards.h"
#include "cutover/rollback.h"
#include "io/capture.h"
#include "io/guardian.h"
#include "io/private_directory.h"
#include "report/report_file.h"
#include "upgrade/advice.h"
#include "upgrade/check_summary.h"
#include "upgrade/summary.h"

typedef struct Cutover {
    Preparation preparation;
    RunContext *context; /* the upgrade's */
    Report report;
    Service service;
    Followers followers;
    Guardian guardian;
    bool guarded;
    time_t started;
    int lock;
    bool paused; /* the pause command has been tried, or would have been */
    bool upgraded;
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

    if (postmaster_has_option(cutover->context->new.datadir, directory))
        postmaster_stop_both(directory, cutover->context->new.datadir, true, cutover->started);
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
           service_open(service, error);
}

static bool timed(Cutover *cutover, const char *name, bool (*phase)(Cutover *cutover))
{
    double start = report_now(&cutover->report);
    bool ok = signals_check(&cutover->error) && phase(cutover);

    report_add_phase(&cutover->report, name, start);
    return ok;
}

/* It leaves the shutdown little to write.  The record keeps the old server's options. */
static bool checkpoint(Cutover *cutover)
{
    RunContext *context = cutover->context;

    record_prepare(&context->record, context->old.datadir, context->transfer, &cutover->arena);
    context->record.paused = cutover->report.settings->pause_command != NULL;
    return followers_check(&cutover->followers, &cutover->service.endpoint, &cutover->error) &&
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

static bool stop_old(Cutover *cutover)
{
    begin_outage(cutover);
    log_line("stopping the old server");
    return service_stop(&cutover->service,
                        (CaptureTick){followers_watch_shutdown, &cutover->followers},
                        &cutover->error);
}

static bool upgrade(Cutover *cutover)
{
    RunSpec spec = cutover->preparation.upgrade;

    spec.initdb = false;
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
    return ok || error_set(&cutover->error, "the old server has been started during the upgrade");
}

/* From here on no signal may cut anything short, since each step brings a server back. */
static void ignore_signals(void)
{
    sigset_t stopping;

    signals_stopping(&stopping);
    signals_release(&stopping, SIG_IGN);
}

/* After --swap the only way is forward. */
static bool may_go_on(Cutover *cutover)
{
    if (cutover->context->transfer != TRANSFER_SWAP && !signals_check(&cutover->error))
        return false;
    ignore_signals();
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

static bool resume_clients(Cutover *cutover)
{
    Error trouble = {0};
    bool ok = !cutover->paused || service_resume(&cutover->service, &trouble);

    if (!ok && error_is_set(&cutover->error))
        log_error(&trouble, "error");
    else if (!ok)
        error_copy(&cutover->error, &trouble);
    if (!ok)
        error_hint(&cutover->error,
                   "The clients may still be paused. Do by hand what the resume command does.");
    else if (cutover->report.outage.start > 0)
        cutover->report.outage.end = report_now(&cutover->report);
    error_clear(&trouble);
    return ok;
}

static bool check_answer(Cutover *cutover)
{
    Cluster new = *cutover->service.new;
    Error warning = {0};
    Rows rows = {0};

    new.endpoint = cutover->service.endpoint;
    followers_keep_wal(&cutover->followers, &new.endpoint);
    if (!cluster_query(&new, "template1", "SELECT 1", &rows, &warning)) {
        error_set(&warning, "the new server takes connections, but %s", warning.message.data);
        report_warn(&cutover->report, NULL, &warning);
    }
    error_clear(&warning);
    rows_free(&rows);
    return true;
}

static void note_signal(Cutover *cutover)
{
    cutover->signal_number = signals_take();
    if (cutover->signal_number != 0)
        error_set(&cutover->error, "the cutover was stopped by signal %d: %s",
                  cutover->signal_number, strsignal(cutover->signal_number));
    ignore_signals();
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

    situation_read(&situation, cutover->service.old, cutover->service.new);
    if (restart_old(cutover, &situation, &trouble)) {
        cutover->report.serving = "old";
        resume_clients(cutover);
        if (!rollback_set_aside(&situation, &trouble))
            report_warn(&cutover->report, NULL, &trouble);
        error_hint(error,
                   "The old server is in service again, with every commit. Mend the cause, and %s",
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

static void finish(Cutover *cutover)
{
    Report *report = &cutover->report;
    double start = report_now(report);
    Buf duration = {0};

    clock_describe(report->outage.end - report->outage.start, &duration);
    if (report->outage.end > 0)
        log_line("the new server is in service, after an outage of %s", duration.data);
    if (cutover->preparation.owns_stage)
        tree_remove(report->settings->stage);
    if (report->outage.end > 0) {
        signals_catch();
        afterwards_analyze(&cutover->service.endpoint, cutover->context->major, report);
        report_add_phase(report, "analyze", start);
    }
    summary_print_times(report);
    afterwards_list(&cutover->followers, cutover->service.new->datadir, cutover->context->transfer,
                    report);
    if (report->outage.end == 0)
        error_detail(&cutover->error,
                     "The new server is running, and is the live one. Do not start the old one.");
    buf_free(&duration);
}

static void cut_over(Cutover *cutover, bool check_only)
{
    /* While the old server serves. */
    if (!claim_old_server(cutover))
        return;
    cutover->report.serving = "old";
    if (!preparation_run(&cutover->preparation, &cutover->error) ||
        (!check_only && !timed(cutover, "checkpoint", checkpoint))) {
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
        !timed(cutover, "start", start_new)) {
        note_signal(cutover);
        go_back(cutover);
        return;
    }

    /* The point of no return: the new cluster has run. */
    cutover->report.serving = "new";
    timed(cutover, "slots", check_answer);
    if (timed(cutover, "resume", resume_clients))
        record_conclude(cutover->context->new.datadir, &cutover->arena);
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
           : failed               ? EXIT_FAILURE
                                  : EXIT_SUCCESS;
}

int cutover_run(const CutoverSpec *spec)
{
    Cutover cutover = {.started = time(NULL) - 1, .lock = -1};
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
    report_init(&cutover.report, &upgrade->settings);
    (void)signal(SIGHUP, SIG_IGN);
    signals_mask(SIG_BLOCK);

    cut_over(&cutover, spec->upgrade.check_only);
    if (cutover.guarded)
        guardian_finish(&cutover.guardian, false);

    int status = tell_result(&cutover, spec->upgrade.check_only);
    if (cutover.lock >= 0)
        close(cutover.lock);
    followers_free(&cutover.followers);
    service_free(&cutover.service);
    report_free(&cutover.report);
    args_free(&upgrade->arguments);
    arena_free(&cutover.preparation.arena);
    error_clear(&cutover.error);
    arena_free(&cutover.arena);
    return status;
}
