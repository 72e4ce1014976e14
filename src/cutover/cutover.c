#include "cutover/cutover.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/path.h"
#include "base/signals.h"
#include "base/tree.h"
#include "cutover/afterwards.h"
#include "cutover/completion.h"
#include "cutover/forecast.h"
#include "cutover/outage.h"
#include "cutover/preparation.h"
#include "report/report_file.h"
#include "report/summary.h"
#include "state/workspace.h"

/* The new server is in service, but something that worked before does not work now. */
#define EXIT_UNHEALTHY 3

/* In the new data directory it is on the right file system, and a later run finds it. */
#define OWN_STAGE "pg_hoist.stage"

/* The name is that of its phase in the report, or NULL for a step that is not timed. */
static bool step(Cutover *cutover, const char *name, bool (*take)(Cutover *cutover))
{
    double start = report_now(&cutover->report);
    bool ok = signals_check(&cutover->error) && take(cutover);

    if (name != NULL)
        report_add_phase(&cutover->report, name, start);
    return ok;
}

/* From here on no signal may cut anything short. */
static void note_signal(Cutover *cutover)
{
    int number = cutover->signal_number ? cutover->signal_number : signals_take();

    cutover->signal_number = number;
    if (number != 0)
        error_set(&cutover->error, "the cutover was stopped by signal %d: %s", number,
                  strsignal(number));
    signals_ignore();
}

static bool is_short_enough(Cutover *cutover)
{
    return forecast_check_limit(cutover, &cutover->error);
}

static bool prepare(Cutover *cutover, CutoverRequest request)
{
    bool staged = cutover->options.settings.stage != NULL;

    return step(cutover, NULL, preparation_examine_old_server) &&
           step(cutover, "new cluster", preparation_create_new_cluster) &&
           (!request.rehearse || step(cutover, "rehearsal", preparation_rehearse)) &&
           step(cutover, NULL, preparation_check_service) &&
           (!staged || step(cutover, NULL, preparation_forecast)) &&
           (!request.check_only || is_short_enough(cutover));
}

/* It ends with a stage that is current, or that has been given all its attempts. */
static bool approach(Cutover *cutover, bool rehearses)
{
    while (step(cutover, "checkpoint", preparation_work_ahead)) {
        if (!rehearses || !preparation_may_catch_up(cutover))
            return is_short_enough(cutover) && step(cutover, NULL, preparation_record);
        if (!step(cutover, "rehearsal", preparation_catch_up))
            break;
    }
    return false;
}

static int give_up_untouched(Cutover *cutover)
{
    note_signal(cutover);
    error_detail(&cutover->error, "The old server has not been touched, and is in service.");
    return EXIT_FAILURE;
}

static int go_back(Cutover *cutover)
{
    note_signal(cutover);
    step(cutover, "going back", outage_go_back);
    return EXIT_FAILURE;
}

/* Returns the exit status, apart from signals. */
static int cut_over(Cutover *cutover, CutoverRequest request)
{
    /* While the old server serves. */
    cutover->report.serving = "old";
    if (!prepare(cutover, request))
        return give_up_untouched(cutover);
    if (request.check_only)
        return EXIT_SUCCESS;

    /* The outage, while there is a way back.  It is called off if it would be too long. */
    for (;;) {
        if (!approach(cutover, request.rehearse))
            return give_up_untouched(cutover);
        if (!step(cutover, "pause", outage_pause_clients) ||
            !step(cutover, "catch up", outage_catch_up))
            return go_back(cutover);
        if (step(cutover, NULL, outage_check_length))
            break;
        if (!preparation_may_catch_up(cutover) || !outage_call_off(cutover))
            return go_back(cutover);
        if (!step(cutover, "rehearsal", preparation_catch_up))
            return give_up_untouched(cutover);
    }
    if (!step(cutover, "stop", outage_stop_old_server) ||
        !step(cutover, "upgrade", outage_upgrade) ||
        (cutover->indexes.count_before > 0 &&
         !step(cutover, "reindex", completion_rebuild_indexes)) ||
        !step(cutover, "start", outage_start_new_server))
        return go_back(cutover);

    /* The point of no return: the new cluster has run. */
    step(cutover, "slots", outage_create_slots);
    if (cutover->options.settings.ready_command != NULL)
        step(cutover, "ready", outage_run_ready_command);
    step(cutover, "resume", outage_resume_clients);

    /* While the new server serves.  A signal only shortens these. */
    signals_catch();
    afterwards_end_outage(cutover);
    switch_close(&cutover->to_stage);
    tree_remove(path_join(&cutover->arena, cutover->options.new.datadir, OWN_STAGE));
    afterwards_analyze(cutover);
    afterwards_check_health(cutover);
    summary_print_times(&cutover->report);
    afterwards_list_tasks(cutover);
    return health_is_good(&cutover->health, &cutover->error) ? EXIT_SUCCESS : EXIT_UNHEALTHY;
}

static void init(Cutover *cutover, const UpgradeOptions *given, CutoverRequest request)
{
    UpgradeOptions *options = &cutover->options;
    const Cluster *old = &options->old;
    const Cluster *new = &options->new;
    Report *report = &cutover->report;

    *cutover = (Cutover){
        .options = *given,

        .service = {.settings = &options->settings, .old = old, .new = new},
        .upgrade = {.options = options, .report = report},
        .to_stage = {.options = options, .report = report, .record = &cutover->upgrade.record},
        .followers = {.old = old, .report = report},
        .consumers = {.old = old,
                      .fifo_directory = given->new.datadir,
                      .seconds = given->settings.timeout},
        .indexes = {.old = old, .new = new, .report = report},
        .health = {.report = report}};
    if (request.rehearse && given->settings.stage == NULL)
        options->settings.stage = path_join(&cutover->arena, new->datadir, OWN_STAGE);
    report_init(report, &options->settings);
}

static void release(Cutover *cutover)
{
    reserve_release(&cutover->reserve);
    health_free(&cutover->health);
    indexes_free(&cutover->indexes);
    replication_state_free(&cutover->replication);
    consumers_free(&cutover->consumers);
    followers_free(&cutover->followers);
    upgrade_free(&cutover->upgrade);
    service_free(&cutover->service);
    report_free(&cutover->report);
    error_clear(&cutover->outdated);
    error_clear(&cutover->error);
    arena_free(&cutover->arena);
}

int cutover_run(const UpgradeOptions *options, CutoverRequest request)
{
    int status = EXIT_FAILURE;
    Workspace workspace;
    Cutover cutover;

    init(&cutover, options, request);
    (void)signal(SIGHUP, SIG_IGN);
    signals_mask(SIG_BLOCK);
    if (workspace_open(&workspace, options->old.datadir, 0, &cutover.error) &&
        report_open(&cutover.report, &cutover.options.settings, &cutover.error)) {
        cutover.report.is_cutover = true;
        cutover.service.private_directory = workspace.directory;
        if (options->transfer == TRANSFER_SWAP)
            log_line(
                "warning: if pg_upgrade has to run, --swap leaves no way back once the files begin to move");
        if (service_open(&cutover.service, &cutover.error))
            status = cut_over(&cutover, request);
    }
    switch_close(&cutover.to_stage);
    workspace_close(&workspace);
    if (request.check_only || cutover.report.failures.count > 0)
        summary_print_findings(&cutover.report);
    summary_print_result(&cutover.report, &cutover.error);
    if (request.check_only && status == EXIT_SUCCESS)
        log_line(
            "the cutover is prepared; run the same command without --check to begin the outage");
    status = cutover.signal_number ? 128 + cutover.signal_number : status;
    release(&cutover);
    return status;
}
