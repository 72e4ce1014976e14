#include "upgrade/upgrade.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "base/signals.h"
#include "kit/pack.h"
#include "preflight/preflight.h"
#include "server/postmaster.h"
#include "state/rollback.h"
#include "upgrade/new_cluster.h"
#include "upgrade/pg_upgrade.h"
#include "upgrade/start_lock.h"

static void add_sources(const Assembly *assembly, const char *datadir, Arena *arena,
                        PackSources *sources)
{
    static const char *const shared[] = {"global", "pg_xact", "pg_multixact"};

    for (size_t i = 0; i < lengthof(shared); i++)
        vec_push(sources,
                 ((PackSource){shared[i],
                               path_join(arena, assembly->tablespaces.items[0].root, shared[i])}));
    vec_push(sources, ((PackSource){CONTROL_FILE, path_join(arena, datadir, CONTROL_FILE)}));
    vec_each (space, &assembly->tablespaces) {
        const char *name = "base";

        if (space->location != NULL) {
            name = arena_format(arena, "pg_tblspc/%" PRIu32, space->oid);
            vec_push(sources, ((PackSource){name, space->root}));
            name = path_join(arena, name, path_name(space->target));
        }
        vec_push(sources, ((PackSource){name, path_join(arena, space->root, ASSEMBLY_WHOLE)}));
    }
}

bool upgrade_pack_ahead(Upgrade *upgrade, Error *error)
{
    const UpgradeOptions *options = upgrade->options;
    const Switch *plan = upgrade->to_stage;
    PackPart part = {.new = &options->new, .padded = options->settings.standby_command != NULL};
    Arena arena = {0};
    Buf files = {0};

    if (plan != NULL && plan->assembly.stage != NULL && !error_is_set(&plan->obstacle)) {
        add_sources(&plan->assembly, options->new.datadir, &arena, &part.sources);
        assembly_classify(&plan->assembly, &plan->proof.then, &files);
        part.files = buf_span(&files);

        /* A file that has no stamp yet would be sent again in the outage. */
        file_await_stamps();
    } else {
        vec_push(&part.sources, ((PackSource){"base", NULL}));
    }

    bool ok = pack_note_running(&upgrade->kit, &options->old, error) &&
              pack_add_part(&upgrade->kit, options->settings.standby_kit, &part, error);
    free(part.sources.items);
    buf_free(&files);
    arena_free(&arena);
    return ok;
}

bool upgrade_begin(Upgrade *upgrade, Error *error)
{
    const UpgradeOptions *options = upgrade->options;

    upgrade->record.kit_file = options->settings.standby_kit;
    return options->settings.standby_kit == NULL ||
           pack_note_checkpoint(&upgrade->kit, &options->old, error);
}

static bool run_with_standins(RunContext *context, Coordinator *coordinator)
{
    Args command = {0};

    /* If this process is killed, --swap is left to finish, and must survive losing its output. */
    if (context->options->transfer == TRANSFER_SWAP)
        args_add_all(&command,
                     (char *[]){"/bin/sh", "-c",
                                ("trap '' PIPE; \"$@\" && : >\"$0/" RUN_FINISHED_MARK "\""),
                                (char *)context->run_directory, NULL});

    bool ok = pg_upgrade_command(context, &command);
    args_add_all(&command, (char *[]){"-b", (char *)context->old_standins, "-B",
                                      (char *)context->new_standins, NULL});
    report_enter_phase(context->report, "checks");
    ok = ok && pg_upgrade_run(context, &command, coordinator);
    args_free(&command);
    return ok;
}

/* The new cluster has not run, so the old one is whole, unless --swap has taken its files. */
bool upgrade_check_old_stayed_down(const UpgradeOptions *options, Error *error)
{
    Situation situation;

    situation_read(&situation, &options->old, &options->new);

    bool ok = situation.old_state != OLD_IS_RUNNING && !situation.old_has_run;
    if (!ok && (options->transfer == TRANSFER_SWAP || !situation_is_unstarted(&situation) ||
                rollback_switch_control_files(&situation, error)))
        start_lock_explain(error);
    situation_free(&situation);
    return ok;
}

static void explain_failure(RunContext *context, const Coordinator *coordinator)
{
    const UpgradeOptions *options = context->options;

    if (context->status == 0 && !error_is_set(context->error))
        error_set(context->error,
                  "pg_upgrade reported success, but its restores were not verified");
    if (context->failed_by_itself) {
        pg_upgrade_explain(context);
        if (coordinator->dumps_asked == 0)
            new_cluster_diagnose(context);
    }

    /* The private directory is gone by now, and any other serves. */
    if (!coordinator->restored && coordinator->rehearsal == NULL &&
        run_context_may_ask_old(context) && !postmaster_is_running(options->old.datadir))
        preflight_blame_settings(
            &(Preflight){.old = &options->old, .new = &options->new, .private_directory = "/"},
            context->error);
}

static RunResult run_pg_upgrade(Upgrade *upgrade, OldServerReader reader, Error *error)
{
    RunContext context = {.options = upgrade->options,
                          .report = upgrade->report,
                          .error = error,
                          .record = &upgrade->record};
    Coordinator coordinator = {.context = &context,
                               .reader = reader,
                               .files = &upgrade->files,
                               .rehearsal = upgrade->rehearsal};

    if (upgrade->to_stage != NULL)
        coordinator.findings = (StageFindings){
            upgrade->to_stage->intact, upgrade->to_stage->intact && upgrade->to_stage->recent,
            upgrade->to_stage->changed};
    else if (upgrade->rehearsal == NULL)
        assembly_remove(upgrade->options->old.datadir, upgrade->options->new.datadir);

    bool ok = run_context_open(&context) &&
              (!situation_is_unused(&upgrade->options->new) ||
               run_context_record(&context, RECORD_BEGUN, error)) &&
              run_with_standins(&context, &coordinator) && coordinator.restored;

    run_context_clean_up(&context);
    if (ok) {
        run_context_succeed(&context);

        /* A caller may drop the new cluster after a failure, and --swap has left no other. */
        if (upgrade->options->transfer != TRANSFER_SWAP)
            (void)!upgrade_check_old_stayed_down(upgrade->options, error);
    } else if (context.status >= 0) {
        explain_failure(&context, &coordinator);
    }
    return run_context_close(&context);
}

static RunResult end_switch(Upgrade *upgrade, SwitchResult result, Error *error)
{
    int number = result == SWITCH_FAILED ? signals_take() : 0;

    if (result == SWITCH_DONE && upgrade_check_old_stayed_down(upgrade->options, error))
        return (RunResult){.started = true};
    if (number != 0)
        error_set(error, "the upgrade was stopped by signal %d: %s", number, strsignal(number));
    return (RunResult){
        .status = number ? 128 + number : EXIT_FAILURE, .signal_number = number, .started = true};
}

RunResult upgrade_run(Upgrade *upgrade, OldServerReader reader, Error *error)
{
    Switch *plan = upgrade->to_stage;
    Report *report = upgrade->report;
    SwitchResult result = plan ? switch_run(plan, reader, &upgrade->files, error) : SWITCH_DECLINED;

    if (result != SWITCH_DECLINED)
        return end_switch(upgrade, result, error);
    if (plan != NULL) {
        report->switch_reason = arena_strdup(&report->arena, buf_text(&plan->obstacle.message));

        /* Otherwise pg_upgrade is about to refuse the cluster, and says why. */
        if (situation_of_old(&upgrade->options->old) == OLD_IS_STOPPED)
            log_line("pg_upgrade has to run, because %s", report->switch_reason);
    }
    return run_pg_upgrade(upgrade, reader, error);
}

/* The cluster is upgraded whatever happens here.  Only a server of this run may have touched it. */
void upgrade_finish(Upgrade *upgrade)
{
    const UpgradeOptions *options = upgrade->options;
    const char *path = options->settings.standby_kit;
    Report *report = upgrade->report;
    double start = report_now(report);
    bool untouched = record_has_last_start(&upgrade->record, options->new.datadir);
    Error trouble = {0};

    if (!untouched)
        error_set(&trouble, "the new server has been started meanwhile");
    if (!untouched ||
        (!report->switched && !record_write(&upgrade->record, RECORD_UPGRADED, options->old.datadir,
                                            options->new.datadir, &report->arena, &trouble))) {
        error_prefix(&trouble, "could not record the end of the upgrade: ");
        report_warn(report, NULL, &trouble);
    }
    if (path != NULL) {
        report->kit_written =
            untouched &&
            pack_add_part(&upgrade->kit, path,
                          &(PackPart){.new = &options->new, .files = buf_span(&upgrade->files)},
                          &trouble);
        report_add_phase(report, "standby kit", start);
    }
    if (path != NULL && !report->kit_written) {
        error_prefix(&trouble, "there is no standby kit: ");
        error_hint(&trouble, "Rebuild each standby from the new server.");
        report_warn_for_later(report, NULL, &trouble);
    }
    error_clear(&trouble);
}

void upgrade_free(Upgrade *upgrade)
{
    pack_close(&upgrade->kit);
    buf_free(&upgrade->files);
}
