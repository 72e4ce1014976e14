#include "cutover/preparation.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "cluster/bindir.h"
#include "cluster/datadir.h"
#include "config/config_store.h"
#include "rehearse/rehearse.h"
#include "replication/replication_check.h"
#include "server/trial.h"
#include "upgrade/check.h"
#include "upgrade/new_cluster.h"

#define MOST_REHEARSALS 3

/* The shutdown checkpoint, the start and the waits of pg_ctl, none of which a rehearsal has. */
#define STOP_AND_START_SECONDS 0.5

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
           (text_is(new->directory, new->datadir) && !file_exists_in(new->datadir, "PG_VERSION"));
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
            "Cut over on the primary with --standby-kit, and then use \"pg_hoist standby\" here.");
    }
    if (ok) {
        upgrade_options_set_superuser(options,
                                      arena_strdup(&cutover->arena, rows_text(&rows, 0, 0)));
        cutover->service.endpoint.user = options->old.endpoint.user;
        inherit_options(cutover);
    }
    rows_free(&rows);

    /* pg_upgrade's checks would refuse such a table at once. */
    return ok && await_first_copies(cutover);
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

/* The phases of these steps would be taken for the upgrade's, so they get a report of their own. */
bool preparation_create_new_cluster(Cutover *cutover)
{
    const UpgradeOptions *options = &cutover->options;
    Configuring configuring = options->copy_config ? CONFIGURE_COPY : CONFIGURE_SUPPLEMENT;
    CheckRequest check = {.live_port = cutover->service.endpoint.port, .completed = true};
    const char *superuser;
    Report report;

    report_init(&report, &options->settings);

    bool ok = has_succeeded(cutover, new_cluster_provide(options, configuring, &report, &superuser,
                                                         &cutover->error)) &&
              has_succeeded(cutover, check_run(options, check, &report, &cutover->error));
    report_take_findings(&cutover->report, &report);
    report_free(&report);
    return ok && prove_new_start(cutover);
}

/* A database that cannot be staged would be restored in full each time, to no purpose. */
static bool is_worth_repeating(const Report *report)
{
    bool changed = false;

    vec_each (database, &report->databases) {
        if ((*database)->reason != NULL)
            return false;
        changed |= !text_is((*database)->path, "stage") || (*database)->patched_entries > 0;
    }
    return changed;
}

static bool rehearse_once(Cutover *cutover, bool first, bool *repeat)
{
    const UpgradeOptions *options = &cutover->options;
    Error *error = &cutover->error;
    Report report;

    report_init(&report, &options->settings);

    bool ok =
        has_succeeded(cutover, rehearse_run(options,
                                            (RehearsalRequest){.configured_like = &options->new,
                                                               .follows_another = !first},
                                            &report, error));
    if (!ok && report.failures.count == 0) {
        error_prefix(error, "the rehearsal could not be carried out: ");
        error_hint(error, "Or give --no-rehearsal to do without it and its stage. The outage is "
                          "then longer, and the restore has not been tried.");
    }
    *repeat = is_worth_repeating(&report);
    cutover->report.expected_outage =
        ok ? report.rehearsal.staged_downtime + STOP_AND_START_SECONDS : 0;
    report.changes.count = 0;
    report_take_findings(&cutover->report, &report);
    report_free(&report);
    return ok;
}

/* The scratch cluster is fresh from initdb, and the operator's own new cluster need not be. */
static void compare_stage_with_new_cluster(Cutover *cutover)
{
    const UpgradeOptions *options = &cutover->options;
    Stage stage;

    stage_open(&stage, options->settings.stage, options->new.bindir, options->new.datadir);
    stage_compare_template0(&stage, &options->new);
    if (error_is_set(&stage.problem)) {
        error_prefix(&stage.problem,
                     "the outage will include the restore, because the stage cannot be used: ");
        report_warn(&cutover->report, NULL, &stage.problem);
        cutover->report.expected_outage = stage.manifest.downtime + STOP_AND_START_SECONDS;
    }
    stage_close(&stage);
}

bool preparation_rehearse(Cutover *cutover)
{
    bool repeat = true;
    Buf duration = {0};

    for (int round = 0; repeat && round < MOST_REHEARSALS; round++)
        if (!rehearse_once(cutover, round == 0, &repeat))
            return false;
    if (repeat)
        log_line("the schema keeps changing; what changes from now on is applied in the outage, "
                 "without a rehearsal");
    compare_stage_with_new_cluster(cutover);
    log_line("the upgrade is from PostgreSQL %s to %s%s",
             bindir_version(&cutover->arena, cutover->options.old.bindir),
             bindir_version(&cutover->arena, cutover->options.new.bindir),
             datadir_major(cutover->options.old.datadir) == cutover->options.major
                 ? ", which is the same major version; check that -B is what you meant"
                 : "");
    clock_describe(cutover->report.expected_outage, &duration);
    log_line("expected outage: %s%s", duration.data,
             cutover->options.transfer < TRANSFER_LINK ? ", and the time to copy the data" : "");
    buf_free(&duration);
    return true;
}

bool preparation_check_service(Cutover *cutover)
{
    const Cluster *old = &cutover->options.old;
    const Service *service = &cutover->service;
    Error *error = &cutover->error;
    Cluster new = cutover->options.new;

    new.options = buf_text(&service->options.new);
    return followers_check_synchronous(&cutover->followers, &new, error) &&
           await_first_copies(cutover) && indexes_plan(&cutover->indexes, error) &&
           replication_check_new_cluster(old, &new, indexes_bytes_before(&cutover->indexes),
                                         service->private_directory, error) &&
           consumers_check(&cutover->consumers, &service->endpoint, error) &&
           reserve_take(&cutover->reserve, old, error);
}

bool preparation_checkpoint(Cutover *cutover)
{
    const UpgradeOptions *options = &cutover->options;
    Record *record = &cutover->upgrade.record;

    record_prepare(record, options->old.datadir, options->transfer, &cutover->arena);
    record->paused = options->settings.pause_command != NULL;
    return health_note(&cutover->health, &options->old, &cutover->error) &&
           record_write(record, RECORD_BEGUN, options->old.datadir, options->new.datadir,
                        &cutover->arena, &cutover->error) &&
           query_one(&cutover->service.endpoint, "template1", "CHECKPOINT", NULL, &cutover->error);
}
