#include "cutover/preparation.h"

#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "base/signals.h"
#include "cluster/datadir.h"
#include "config/config_store.h"
#include "cutover/forecast.h"
#include "cutover/outage.h"
#include "rehearse/rehearse.h"
#include "replication/replication_check.h"
#include "server/postmaster.h"
#include "server/trial.h"
#include "stage/digest.h"
#include "state/situation.h"
#include "upgrade/check.h"
#include "upgrade/new_cluster.h"

/* Before the files are linked, and in all. */
#define MOST_REHEARSALS 3
#define MOST_CATCH_UPS 6

static bool has_succeeded(Cutover *cutover, RunResult result)
{
    cutover->signal_number = result.signal_number;
    return result.status == 0;
}

/* A cluster that the operator has made keeps its configuration, unless --copy-config is given. */
static bool copies_configuration(const UpgradeOptions *options)
{
    const Cluster *new = &options->new;

    return options->copy_config || config_store_is_present(new->directory) ||
           !file_exists_in(new->datadir, "PG_VERSION");
}

/* They go before the caller's, which therefore win. */
static void inherit_options(Cutover *cutover)
{
    UpgradeOptions *options = &cutover->options;
    StartOptions *start = &cutover->service.options;

    options->copy_config = copies_configuration(options);
    start_options_read(start, &options->old, &options->new, options->copy_config,
                       cutover->service.private_directory, &cutover->report);
    options->old_inherited = buf_text(&start->old_upgrade);
    options->new_inherited = buf_text(&start->new_upgrade);
    options->old.options =
        arena_format(&cutover->arena, "%s %s", options->old_inherited, options->old.options);
    options->new.options =
        arena_format(&cutover->arena, "%s %s", options->new_inherited, options->new.options);
}

static bool await_first_copies(Cutover *cutover)
{
    return replication_check_first_copies(&cutover->options.old, cutover->options.settings.timeout,
                                          &cutover->error);
}

bool preparation_examine_old_server(Cutover *cutover)
{
    UpgradeOptions *options = &cutover->options;
    Error *error = &cutover->error;
    Rows rows = {0};
    bool ok = cluster_query(&options->old, "template1",
                            "SELECT rolname, pg_is_in_recovery() FROM pg_authid WHERE oid = 10",
                            &rows, error);

    if (ok && text_is(rows_text(&rows, 0, 1), "t")) {
        error_set(error, "the server in \"%s\" is a standby", options->old.datadir);
        ok = error_hint(
            error,
            "Cut over on the primary, with a --standby-command that runs \"pg_hoist standby\" here.");
    }
    if (ok) {
        upgrade_options_set_superuser(options,
                                      arena_strdup(&cutover->arena, rows_text(&rows, 0, 0)));
        cutover->service.endpoint.user = options->old.endpoint.user;
        inherit_options(cutover);
    }
    rows_free(&rows);

    record_prepare(&cutover->upgrade.record, options->old.datadir, options->transfer,
                   &cutover->arena);
    cutover->upgrade.record.paused = options->settings.pause_command != NULL;
    if (options->settings.stage != NULL)
        cutover->upgrade.to_stage = &cutover->to_stage;

    /* pg_upgrade's checks would refuse a table in its first copy at once. */
    return ok && standbys_find(&cutover->standbys, &cutover->request.kept, error) &&
           await_first_copies(cutover) &&
           (options->settings.stage == NULL || switch_open(&cutover->to_stage, error));
}

/* pg_upgrade's starts have had other options, and other rules of access. */
static bool prove_new_start(Cutover *cutover)
{
    Service *service = &cutover->service;
    Cluster new = cutover->options.new;

    if (!start_options_keep_address(&service->options, &cutover->options.old, &new,
                                    &cutover->report, &cutover->error))
        return false;
    new.options = buf_text(&service->options.new);
    return trial_start(&new, service->private_directory, &cutover->error) ||
           error_prefix(&cutover->error, "the new server would not start: ");
}

/* One that has been used is left for new_cluster_provide() to refuse. */
static bool register_new_cluster(Cutover *cutover)
{
    const Cluster *new = &cutover->options.new;
    Debian *debian = cutover->request.debian;

    if (debian == NULL)
        return true;
    if (postmaster_is_running(new->datadir)) {
        error_set(&cutover->error, "cluster %s/%s exists already, and is running",
                  debian->new.version, debian->name);
        error_detail(&cutover->error,
                     "Installing a version may create such a cluster, which is empty.");
        return error_hint(
            &cutover->error,
            "If nobody uses it, stop it with \"pg_ctlcluster %s %s stop\", and run this command again. Otherwise give it another name with pg_renamecluster.",
            debian->new.version, debian->name);
    }
    return (file_exists_in(new->datadir, "global") && !situation_is_unused(new)) ||
           debian_register(debian, &cutover->error);
}

/* The phases of these steps would be taken for the upgrade's, so they get a report of their own. */
bool preparation_create_new_cluster(Cutover *cutover)
{
    const UpgradeOptions *options = &cutover->options;
    Configuring configuring = options->copy_config ? CONFIGURE_COPY : CONFIGURE_SUPPLEMENT;
    CheckRequest check = {.live_port = cutover->service.endpoint.port, .completed = true};
    const char *superuser;
    Report report;

    report_init(&report, &options->settings);

    bool ok = register_new_cluster(cutover) &&
              has_succeeded(cutover, new_cluster_provide(options, configuring, &report, &superuser,
                                                         &cutover->error)) &&
              has_succeeded(cutover, check_run(options, check, &report, &cutover->error));
    report_take_findings(&cutover->report, &report);
    report_free(&report);
    return ok && prove_new_start(cutover);
}

/* Sets "built" if it has had to upgrade a copy, during which the schema may have changed again. */
static bool rehearse_once(Cutover *cutover, bool *built)
{
    const UpgradeOptions *options = &cutover->options;
    RehearsalRequest request = {.configured_like = &options->new,
                                .follows_another = cutover->catch_ups > 0,
                                .outdated = error_is_set(&cutover->outdated)};
    Error *error = &cutover->error;
    Report report;

    report_init(&report, &options->settings);

    bool ok = has_succeeded(cutover, rehearse_run(options, request, &report, error));
    if (!ok && report.failures.count == 0) {
        error_prefix(error, "the rehearsal could not be carried out: ");
        error_hint(error, "Or give --no-rehearsal to do without it and its stage. The outage is "
                          "then longer, and the restore has not been tried.");
    }
    *built = report_phase_seconds(&report, "copy") > 0;
    cutover->catch_ups++;
    cutover->rehearsal = report.rehearsal;
    cutover->rehearsal.preloaded_libraries = NULL;
    error_clear(&cutover->outdated);
    report.changes.count = 0;
    report_take_findings(&cutover->report, &report);
    report_free(&report);
    return ok;
}

/* Without digests, a rehearsal cannot tell that nothing has changed. */
bool preparation_rehearse(Cutover *cutover)
{
    bool digests = digest_is_possible(datadir_major(cutover->options.old.datadir));
    bool built = true;

    while (built && cutover->catch_ups < (digests ? MOST_REHEARSALS : 1))
        if (!rehearse_once(cutover, &built))
            return false;
    if (built && digests)
        error_set(&cutover->outdated, "the schema keeps changing");
    return true;
}

static void warn_of_pgbackrest(Cutover *cutover, const Cluster *new)
{
    const char *command = datadir_setting(&cutover->arena, new->bindir, new->directory,
                                          new->options, "archive_command");
    Error warning = {0};

    if (command == NULL || strstr(command, "pgbackrest") == NULL ||
        cutover->options.settings.ready_command != NULL)
        return;
    error_set(&warning, "the server archives with pgBackRest, and there is no ready command");
    error_hint(&warning, "pgBackRest refuses the new cluster's WAL until its stanza is upgraded. "
                         "Give a --ready-command that sets pg1-path and runs stanza-upgrade.");
    report_warn(&cutover->report, NULL, &warning);
    error_clear(&warning);
}

static bool try_hold(Cutover *cutover)
{
    bool ok = outage_hold_shutdown(cutover);

    shutdown_hold_release(&cutover->hold);
    return ok;
}

bool preparation_check_service(Cutover *cutover)
{
    const Cluster *old = &cutover->options.old;
    const Service *service = &cutover->service;
    Error *error = &cutover->error;
    Cluster new = cutover->options.new;

    new.options = buf_text(&service->options.new);
    warn_of_pgbackrest(cutover, &new);

    /* The rehearsal may have taken long, and standbys may have come or gone. */
    return standbys_find(&cutover->standbys, &cutover->request.kept, error) &&
           followers_check_synchronous(&cutover->followers, &new, error) &&
           await_first_copies(cutover) && indexes_plan(&cutover->indexes, error) &&
           replication_check_new_cluster(old, &new, indexes_bytes_before(&cutover->indexes),
                                         service->private_directory, error) &&
           consumers_check(&cutover->consumers, &service->endpoint, error) && try_hold(cutover) &&
           reserve_take(&cutover->reserve, old, error);
}

/*
 * If the schema is as it was staged, no index has become stale since they were looked for.  So the
 * old server is started in the outage only if there is one to rebuild.
 */
static void examine_stage(Cutover *cutover)
{
    const Cluster *old = &cutover->options.old;
    Switch *plan = &cutover->to_stage;
    const char *options = postmaster_options(&cutover->arena, old->datadir);

    replication_state_free(&cutover->replication);
    indexes_invalidate(&cutover->indexes, &cutover->replication);
    plan->completion = &cutover->replication;
    plan->recent = cutover->rehearsal.finished;
    plan->asks_old = cutover->indexes.count > 0;
    plan->old_synced = text_is(
        datadir_setting(&cutover->arena, old->bindir, old->directory, options, "fsync"), "on");
    (void)switch_examine(plan);
    forecast_update(cutover);
}

static void warn_of_obstacle(Cutover *cutover)
{
    Error warning = {0};

    if (!error_is_set(&cutover->to_stage.obstacle))
        return;
    error_copy(&warning, &cutover->to_stage.obstacle);
    error_prefix(&warning, "pg_upgrade will have to run in the outage, because ");
    report_warn(&cutover->report, NULL, &warning);
    error_clear(&warning);
}

bool preparation_forecast(Cutover *cutover)
{
    examine_stage(cutover);
    warn_of_obstacle(cutover);
    if (error_is_set(&cutover->outdated))
        log_line("the schema keeps changing; what changes from now on is applied in the outage");
    return true;
}

bool preparation_try_standbys(Cutover *cutover)
{
    cutover->upgrade.kit.manifest.is_check = true;
    return preparation_send_kit(cutover);
}

bool preparation_send_kit(Cutover *cutover)
{
    return upgrade_pack_ahead(&cutover->upgrade, &cutover->error) &&
           standbys_send_ahead(&cutover->standbys, &cutover->error);
}

bool preparation_work_ahead(Cutover *cutover)
{
    Switch *plan = cutover->upgrade.to_stage;
    bool was_possible = plan != NULL && !error_is_set(&plan->obstacle);

    if (was_possible) {
        switch_work_ahead(plan);
        if (!signals_check(&cutover->error))
            return false;
        warn_of_obstacle(cutover);
    }
    return true;
}

/* Without a limit, the outage is only worth one more attempt at a schema that keeps changing. */
bool preparation_may_catch_up(const Cutover *cutover)
{
    return error_is_set(&cutover->outdated) &&
           cutover->catch_ups <
               (cutover->options.settings.max_outage > 0 ? MOST_CATCH_UPS : MOST_REHEARSALS + 1);
}

bool preparation_catch_up(Cutover *cutover)
{
    bool built;

    log_line("catching up, because %s", buf_text(&cutover->outdated.message));
    switch_release(&cutover->to_stage);
    assembly_remove(cutover->options.old.datadir, cutover->options.new.datadir);
    if (!rehearse_once(cutover, &built) || !indexes_plan(&cutover->indexes, &cutover->error))
        return false;
    examine_stage(cutover);
    warn_of_obstacle(cutover);
    return true;
}

bool preparation_record(Cutover *cutover)
{
    const UpgradeOptions *options = &cutover->options;

    cutover->upgrade.record.kept =
        standbys_list(&cutover->standbys, STANDBY_IS_KEPT, &cutover->arena);
    return health_note(&cutover->health, &options->old, &cutover->error) &&
           record_write(&cutover->upgrade.record, RECORD_BEGUN, options->old.datadir,
                        options->new.datadir, &cutover->arena, &cutover->error);
}
