#include "upgrade/command.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "base/quote.h"
#include "base/signals.h"
#include "cluster/datadir.h"
#include "kit/pack.h"
#include "report/report_file.h"
#include "report/summary.h"
#include "state/advice.h"
#include "state/situation.h"
#include "upgrade/check.h"
#include "upgrade/new_cluster.h"
#include "upgrade/pg_upgrade.h"
#include "upgrade/replication_steps.h"
#include "upgrade/upgrade.h"

typedef struct UpgradeCommand {
    UpgradeOptions options; /* the command line's, and the superuser that --initdb has found */
    UpgradeRequest request;
    Report report;
    Upgrade upgrade;
    Switch to_stage;
    ReplicationSteps replication;
    Error error;
} UpgradeCommand;

static bool has_clusters(const UpgradeOptions *options)
{
    return options->old.datadir != NULL && options->new.datadir != NULL;
}

static void tell_next_steps(const UpgradeOptions *options, const Report *report)
{
    Arena arena = {0};
    Buf analyze = {0};

    summary_print_times(report);
    summary_print_changes(report, STDERR_FILENO);
    if (report->differences > 0)
        log_line("warning: the verification found %zu difference%s, which --verify=warn let pass",
                 report->differences, report->differences > 1 ? "s" : "");
    quote_shell(&analyze, path_join(&arena, options->new.bindir, "vacuumdb"));
    if (options->new.endpoint.user != NULL) {
        buf_add_text(&analyze, " -U ");
        quote_shell(&analyze, options->new.endpoint.user);
    }
    if (report->kit_written)
        log_line(
            "standbys: stop each, and run \"pg_hoist standby\" there with the kit \"%s\"; the new server "
            "needs their replication slots, with WAL reserved, as soon as it has started",
            report->settings->standby_kit);
    log_line("next: see to %sany standbys, start the new cluster, and run: %s --all %s",
             options->copy_config ? "" : "the configuration and ", analyze.data,
             major_has(options->major, FEATURE_STATISTICS_TRANSFER)
                 ? "--analyze-in-stages --missing-stats-only"
             : report->settings->carry_statistics ? "--analyze-only"
                                                  : "--analyze-in-stages");
    log_line(
        "%s",
        options->transfer == TRANSFER_SWAP ? "the old cluster cannot be started again"
        : options->transfer == TRANSFER_LINK
            ? "once the new cluster has been started, the old one must not be: they share files"
            : "the old cluster is unchanged; remove it when you are satisfied with the new one");
    if (options->settings.stage != NULL && manifest_is_used(options->settings.stage))
        log_line("remove the stage in \"%s\", which holds the roles' passwords",
                 options->settings.stage);
    buf_free(&analyze);
    arena_free(&arena);
}

/* The kit's checkpoint and the old server's options are noted before anything reads that cluster.
 */
static RunResult prepare(UpgradeCommand *command)
{
    UpgradeOptions *options = &command->options;
    const char *kit = options->settings.standby_kit;
    const char *superuser = NULL;
    RunResult result = {0};

    if (has_clusters(options))
        record_prepare(&command->upgrade.record, options->old.datadir, options->transfer,
                       &command->report.arena);
    if (kit != NULL && !command->request.check_only &&
        !(upgrade_begin(&command->upgrade, &command->error) &&
          pack_check_room(kit, &options->old, &command->error))) {
        int number = signals_take();

        return (RunResult){.status = number ? 128 + number : EXIT_FAILURE, .signal_number = number};
    }
    if (command->request.initdb) {
        result =
            new_cluster_provide(options, options->copy_config ? CONFIGURE_COPY : CONFIGURE_NOTHING,
                                &command->report, &superuser, &command->error);
        upgrade_options_set_superuser(options, superuser);
    }
    return result;
}

static RunResult run(UpgradeCommand *command)
{
    const UpgradeOptions *options = &command->options;

    if (command->request.untouched)
        return pg_upgrade_run_untouched(options, &command->report, &command->error);
    if (command->request.check_only)
        return check_run(options, (CheckRequest){0}, &command->report, &command->error);
    if (options->settings.stage != NULL) {
        command->to_stage = (Switch){
            .options = options, .report = &command->report, .record = &command->upgrade.record};
        command->upgrade.to_stage = &command->to_stage;
        if (!switch_open(&command->to_stage, &command->error))
            return (RunResult){.status = EXIT_FAILURE};
    }
    return upgrade_run(&command->upgrade,
                       (OldServerReader){replication_steps_write, &command->replication},
                       &command->error);
}

static void advise(UpgradeCommand *command, const Attempt *attempt, RunResult result)
{
    const UpgradeOptions *options = &command->options;
    Error *error = &command->error;

    if (!result.started) {
        advice_after_refusal(&options->old, &options->new, error);
    } else if (!command->request.check_only) {
        if (result.logs != NULL)
            error_detail(error, "The logs are in \"%s\".", result.logs);
        advice_after_failure(attempt, &command->upgrade.record, error);
    }
    if (result.started && options->settings.stage != NULL &&
        manifest_is_used(options->settings.stage) && attempt->new_was_unused &&
        situation_of_old(&options->old) != OLD_IS_DISABLED)
        error_hint(error, "The stage has already been used. Rehearse again, or leave out --stage.");
}

static int take_steps(UpgradeCommand *command)
{
    const UpgradeOptions *options = &command->options;
    Attempt attempt = {0};
    RunResult result = prepare(command);

    if (result.status == 0 && has_clusters(options))
        advice_note_attempt(&attempt, &options->old, &options->new);
    if (result.status == 0)
        result = run(command);

    /* What is left is brief, and no signal may cut it short. */
    signals_ignore();
    if (result.status != 0 && has_clusters(options))
        advise(command, &attempt, result);
    else if (result.status == 0 && !command->request.untouched && !command->request.check_only)
        upgrade_finish(&command->upgrade);
    if (command->report.switched)
        command->options.transfer = command->upgrade.record.transfer;
    switch_close(&command->to_stage);
    advice_free_attempt(&attempt);
    return result.status;
}

static void tell_success(UpgradeCommand *command, const sigset_t *stopping)
{
    const UpgradeOptions *options = &command->options;

    if (command->request.check_only) {
        signals_release(stopping, SIG_DFL);
        check_print_sizes(&options->old, options->settings.jobs);
        return;
    }
    replication_steps_print(&command->replication);
    if (options->settings.progress != PROGRESS_OFF || command->report.differences > 0)
        tell_next_steps(options, &command->report);
}

int upgrade_command_run(const UpgradeOptions *options, UpgradeRequest request)
{
    UpgradeCommand command = {
        .options = *options,
        .request = request,
        .upgrade = {.options = &command.options, .report = &command.report},
        .replication = {.options = &command.options, .report = &command.report}};
    int status = EXIT_FAILURE;
    int lock = -1;
    sigset_t stopping;

    signals_stopping(&stopping);
    signals_mask(SIG_BLOCK);

    /* A failure to lock the cluster says more than one to open the report, and so replaces it. */
    bool reporting = report_open(&command.report, &command.options.settings, &command.error);
    if ((!has_clusters(options) || datadir_lock(options->old.datadir, 0, &lock, &command.error)) &&
        reporting)
        status = take_steps(&command);
    if (request.check_only)
        summary_print_findings(&command.report);
    summary_print_result(&command.report, &command.error);
    if (status == EXIT_SUCCESS && !request.untouched)
        tell_success(&command, &stopping);
    if (lock >= 0)
        close(lock);
    replication_steps_free(&command.replication);
    upgrade_free(&command.upgrade);
    report_free(&command.report);
    error_clear(&command.error);
    return status;
}
