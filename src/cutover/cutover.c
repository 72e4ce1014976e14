#include "cutover/cutover.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "base/signals.h"
#include "base/tree.h"
#include "cutover/afterwards.h"
#include "cutover/completion.h"
#include "cutover/forecast.h"
#include "cutover/narration.h"
#include "cutover/outage.h"
#include "cutover/preparation.h"
#include "report/report_file.h"
#include "report/summary.h"
#include "server/postmaster.h"
#include "state/situation.h"
#include "state/workspace.h"

/* The new server is in service, but something that worked before does not work now. */
#define EXIT_UNHEALTHY 3

/* In the new data directory it is on the right file system, and a later run finds it. */
#define OWN_STAGE "pg_hoist.stage"
#define OWN_KIT "pg_hoist.kit"

/* "name" is that of its phase in the report, and "done" is printed after it.  Both may be NULL. */
static bool step(Cutover *cutover, const char *name, const char *done,
                 bool (*take)(Cutover *cutover))
{
    double start = report_now(&cutover->report);
    bool ok = signals_check(&cutover->error) && take(cutover);

    narration_keep_output(cutover, !ok);
    if (name != NULL)
        report_add_phase(&cutover->report, name, start);
    if (ok && done != NULL)
        narration_step(done, report_now(&cutover->report) - start);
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

static bool upgrades_standbys(Cutover *cutover)
{
    return standbys_list(&cutover->standbys, STANDBY_IS_UPGRADED, &cutover->arena) != NULL;
}

static bool prepare(Cutover *cutover)
{
    const CutoverRequest *request = &cutover->request;
    bool staged = cutover->options.settings.stage != NULL;

    return step(cutover, NULL, NULL, preparation_examine_old_server) &&
           step(cutover, "new cluster", "checked both clusters", preparation_create_new_cluster) &&
           (!request->rehearse ||
            step(cutover, "rehearsal", "rehearsed the upgrade", preparation_rehearse)) &&
           step(cutover, NULL, NULL, preparation_check_service) &&
           (!staged || step(cutover, NULL, NULL, preparation_forecast)) &&
           (!request->check_only ||
            ((!upgrades_standbys(cutover) ||
              step(cutover, "standbys", "tried the standby command", preparation_try_standbys)) &&
             is_short_enough(cutover)));
}

static bool catch_up(Cutover *cutover)
{
    return step(cutover, "rehearsal", "brought the stage up to date", preparation_catch_up);
}

/* The checkpoint comes last, so that it leaves the shutdown and the proof little to do. */
static bool work_ahead(Cutover *cutover)
{
    return preparation_work_ahead(cutover) &&
           (cutover->options.settings.standby_kit == NULL || preparation_send_kit(cutover)) &&
           forecast_look(cutover);
}

/* It ends with a stage that is current, or that has been given all its attempts. */
static bool approach(Cutover *cutover)
{
    const char *done =
        upgrades_standbys(cutover) ? "prepared the files and the standbys" : "prepared the files";

    while (step(cutover, "checkpoint", done, work_ahead)) {
        if (!cutover->request.rehearse || !preparation_may_catch_up(cutover))
            return is_short_enough(cutover) && step(cutover, NULL, NULL, preparation_record);
        if (!catch_up(cutover))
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
    step(cutover, "going back", NULL, outage_go_back);
    return EXIT_FAILURE;
}

/* The point of no return has been passed: the new cluster has run.  Returns the exit status. */
static int put_into_service(Cutover *cutover)
{
    const Settings *settings = &cutover->options.settings;
    const char *own_kit = path_join(&cutover->arena, cutover->options.new.datadir, OWN_KIT);

    step(cutover, "slots", NULL, outage_create_slots);
    if (settings->ready_command != NULL)
        step(cutover, "ready", NULL, outage_run_ready_command);
    if (cutover->followers.needed > 0 && upgrades_standbys(cutover))
        step(cutover, "synchronous standbys", "waited for the synchronous standbys",
             outage_await_standbys);
    step(cutover, "resume", NULL, outage_resume_clients);

    /* While the new server serves.  A signal only shortens these. */
    signals_catch();
    afterwards_end_outage(cutover);
    afterwards_finish_standbys(cutover);
    service_conclude(&cutover->service);
    switch_close(&cutover->to_stage);
    tree_remove(path_join(&cutover->arena, cutover->options.new.datadir, OWN_STAGE));
    if (text_is(settings->standby_kit, own_kit) && !followers_need_kit(&cutover->followers) &&
        unlink(own_kit) == 0)
        cutover->report.kit_written = false;
    afterwards_analyze(cutover);
    afterwards_check_health(cutover);
    summary_print_times(&cutover->report);
    narration_tasks(cutover);
    return health_is_good(&cutover->health, &cutover->error) ? EXIT_SUCCESS : EXIT_UNHEALTHY;
}

/* Returns the exit status, apart from signals. */
static int cut_over(Cutover *cutover)
{
    bool pauses = cutover->options.settings.pause_command != NULL;

    /* While the old server serves. */
    cutover->report.serving = "old";
    if (!prepare(cutover))
        return give_up_untouched(cutover);
    if (cutover->request.check_only)
        return EXIT_SUCCESS;
    narration_forecast(cutover);

    /* The outage, while there is a way back.  It is called off if it would be too long. */
    for (;;) {
        if (!approach(cutover))
            return give_up_untouched(cutover);
        if (!step(cutover, "pause", pauses ? "paused the clients" : NULL, outage_pause_clients) ||
            !step(cutover, "catch up", NULL, outage_catch_up))
            return go_back(cutover);
        if (step(cutover, NULL, NULL, outage_check_length))
            break;
        if (!preparation_may_catch_up(cutover) || !outage_call_off(cutover))
            return go_back(cutover);
        if (!catch_up(cutover))
            return give_up_untouched(cutover);
    }
    if (!step(cutover, "stop", "stopped the old server", outage_stop_old_server) ||
        !step(cutover, "upgrade", "upgraded the cluster", outage_upgrade) ||
        (cutover->indexes.count_before > 0 &&
         !step(cutover, "reindex", "rebuilt the indexes", completion_rebuild_indexes)) ||
        !step(cutover, "start", "started the new server", outage_start_new_server))
        return go_back(cutover);
    return put_into_service(cutover);
}

static bool refuse_repetition(Cutover *cutover)
{
    const UpgradeOptions *options = &cutover->options;
    Situation situation;

    if (postmaster_is_running(options->old.datadir))
        return true;
    situation_read(&situation, &options->old, &options->new);

    bool finished = situation.record.concluded && situation.new_state == NEW_HAS_RUN &&
                    text_is(situation_live(&situation), "new");
    situation_free(&situation);
    return !finished ||
           error_set(
               &cutover->error,
               "this cutover has finished already, and the live cluster is the new one in \"%s\"",
               options->new.datadir);
}

static void init(Cutover *cutover, const UpgradeOptions *given, CutoverRequest request)
{
    UpgradeOptions *options = &cutover->options;
    const Cluster *old = &options->old;
    const Cluster *new = &options->new;
    Report *report = &cutover->report;

    *cutover = (Cutover){
        .options = *given,
        .request = request,
        .service = {.settings = &options->settings,
                    .old = old,
                    .new = new,
                    .report = report,
                    .debian = request.debian},
        .standbys = {.service = &cutover->service,
                     .kit = &cutover->upgrade.kit,
                     .verbose = given->verbose},
        .upgrade = {.options = options, .report = report},
        .to_stage = {.options = options, .report = report, .record = &cutover->upgrade.record},
        .followers = {.old = old, .report = report, .tasks = &cutover->standbys},
        .slots = {.followers = &cutover->followers},
        .consumers = {.old = old},
        .hold = {.old = old,
                 .fifo_directory = given->new.datadir,
                 .seconds = given->settings.timeout},
        .indexes = {.old = old, .new = new, .report = report},
        .health = {.report = report}};
    if (request.rehearse && given->settings.stage == NULL)
        options->settings.stage = path_join(&cutover->arena, new->datadir, OWN_STAGE);
    if (given->settings.standby_command != NULL && given->settings.standby_kit == NULL)
        options->settings.standby_kit = path_join(&cutover->arena, new->datadir, OWN_KIT);
    if (!given->verbose)
        options->output = &cutover->output;
    report_init(report, &options->settings);
}

static void release(Cutover *cutover)
{
    reserve_release(&cutover->reserve);
    health_free(&cutover->health);
    indexes_free(&cutover->indexes);
    replication_state_free(&cutover->replication);
    consumers_free(&cutover->consumers);
    slots_free(&cutover->slots);
    followers_free(&cutover->followers);
    upgrade_free(&cutover->upgrade);
    service_free(&cutover->service);
    report_free(&cutover->report);
    buf_free(&cutover->output);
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
        if (refuse_repetition(&cutover) && service_open(&cutover.service, &cutover.error))
            status = cut_over(&cutover);
    }

    if (request.check_only || cutover.report.failures.count > 0)
        summary_print_findings(&cutover.report);
    if (request.check_only && status == EXIT_SUCCESS)
        narration_plan(&cutover);
    standbys_close(&cutover.standbys);
    switch_close(&cutover.to_stage);
    workspace_close(&workspace);
    summary_print_result(&cutover.report, &cutover.error);
    status = cutover.signal_number ? 128 + cutover.signal_number : status;
    release(&cutover);
    return status;
}
