#include "rehearse/copy_upgrade.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "base/signals.h"
#include "cluster/bindir.h"
#include "rehearse/bare_restore.h"
#include "rehearse/estimate.h"
#include "server/cluster_query.h"
#include "upgrade/upgrade.h"

/* Any port serves in a private directory. */
#define PORT 50432
#define PORT_TEXT "50432"

static const char slots_query[] =
    "SELECT slot_name, database, invalidation_reason, format('SELECT pg_create_logical_replication_slot"
    "(%L, %L, false, %L, %L)', slot_name, plugin, two_phase, failover) FROM pg_replication_slots"
    " WHERE slot_type = 'logical' AND NOT temporary";

static size_t row_of(const Rows *rows, size_t column, const char *value)
{
    size_t row = 0;

    while (row < rows->count && !text_is(rows_text(rows, row, column), value))
        row++;
    return row;
}

/* Nothing changes the copy, so these are the digests of exactly what will be dumped. */
static bool read_digests(CopyUpgrade *upgrade, Error *error)
{
    const CatalogCopy *copy = upgrade->copy;
    const Endpoint *server = &copy->server.endpoint;
    Live *live = upgrade->live;
    bool ok = true;

    for (size_t i = 0; ok && digest_is_possible(live->major) && i < copy->databases.count; i++) {
        const char *name = rows_text(&copy->databases, i, 1);

        ok = digest_read(&live->digest_layout, server, live->major, name,
                         &upgrade->digests[i].schema, error) &&
             digest_read_traffic(server, name, &upgrade->digests[i].traffic, error);
    }
    return ok;
}

/* Adds, for each database that has temporary objects, its name and a command that drops them. */
static bool find_temporary_objects(const CatalogCopy *copy, Args *commands, Error *error)
{
    Rows rows = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < copy->databases.count; i++) {
        const char *name = rows_text(&copy->databases, i, 1);

        ok = query_one(&copy->server.endpoint, name,
                       "SELECT string_agg(format('DROP SCHEMA %I CASCADE;', nspname), E'\\n')"
                       " FROM pg_namespace n WHERE nspname ~ '^pg_temp_' AND EXISTS (SELECT FROM"
                       " pg_depend WHERE refclassid = '2615' AND refobjid = n.oid)",
                       &rows, error);
        if (ok && !text_is_empty(rows_text(&rows, 0, 0)))
            args_add_all(commands, (char *[]){(char *)name, rows.values.items[0], NULL});
    }
    rows_free(&rows);
    return ok;
}

/*
 * Production's sessions will drop their temporary objects when the server stops, so the census must
 * be of catalogs without them.  If one cannot be dropped, the proof fails, which costs only time.
 */
static bool take_census(CopyUpgrade *upgrade, Census *census, Error *error)
{
    CatalogCopy *copy = upgrade->copy;
    Cluster alone = copy->cluster;
    Error ignored = {0};
    Args commands = {0};
    bool ok = census_list(census, &copy->server.endpoint, upgrade->live->major,
                          upgrade->scratch->major, error) &&
              find_temporary_objects(copy, &commands, error);

    private_server_stop(&copy->server);
    alone.options = "-c max_locks_per_transaction=4096";
    for (size_t i = 0; ok && i < commands.count; i += 2)
        (void)!cluster_execute(&alone, commands.items[i], commands.items[i + 1], &ignored);
    ok = ok && census_read_control(census, &copy->cluster, error);
    vec_each (database, &census->databases) {
        ok = ok && census_read_database(census, database, copy->cluster.datadir, error);
        upgrade->report->rehearsal.relations += database->relations.count;
    }
    error_clear(&ignored);
    args_free(&commands);
    return ok;
}

/* It stops the copy's server if it takes a census. */
static bool describe_copy(CopyUpgrade *upgrade, Error *error)
{
    BuildDigests shared = {0};
    Census census = {0};
    bool ok = read_digests(upgrade, error) &&
              digest_read_shared(&upgrade->copy->server.endpoint, &shared.schema, error) &&
              (!census_is_possible(upgrade->live->major) || take_census(upgrade, &census, error)) &&
              build_add_shared(upgrade->build, &census, &shared, error);

    census_free(&census);
    buf_free(&shared.schema);
    return ok;
}

/* pg_upgrade checks and transfers logical slots, which are no part of the catalogs. */
static bool imitate_slots(const CopyUpgrade *upgrade, Error *error)
{
    const CatalogCopy *copy = upgrade->copy;
    const Live *live = upgrade->live;
    Error finding = {0};
    Rows slots = {0};
    bool ok = !major_has(live->major, FEATURE_SLOT_TRANSFER) ||
              !text_is(live->wal_level, "logical") ||
              query_one(&live->cluster.endpoint, "template1", slots_query, &slots, error);

    for (size_t i = 0; ok && i < slots.count; i++) {
        const char *database = rows_text(&slots, i, 1);

        if (!text_is_empty(rows_text(&slots, i, 2))) {
            error_set(&finding,
                      "pg_upgrade refuses logical replication slot \"%s\", which is invalid",
                      rows_text(&slots, i, 0));
            error_hint(
                &finding,
                "Its consumer cannot go on from it. Drop it with pg_drop_replication_slot().");
            report_fail(upgrade->report, database, &finding);
        } else if (row_of(&copy->databases, 1, database) < copy->databases.count) {
            ok = query_one(&copy->server.endpoint, database, rows_text(&slots, i, 3), NULL, error);
        }
    }
    error_clear(&finding);
    rows_free(&slots);
    return ok;
}

static bool stage_database(CopyUpgrade *upgrade, const Database *database, Error *error)
{
    size_t row = row_of(&upgrade->copy->databases, 1, database->name);

    return build_add(upgrade->build, database->oid, database->name, database->archive_path,
                     &upgrade->digests[row], error);
}

/* After a failure, pg_upgrade would only find the same objects missing. */
static bool before_transfer(void *context, const Engine *engine, Error *error)
{
    CopyUpgrade *upgrade = context;
    double start = report_now(upgrade->report);

    upgrade->held_back = upgrade->report->failures.count > 0;
    if (upgrade->held_back)
        return error_set(error, "the rehearsal has failed");
    if (upgrade->build == NULL)
        return true;
    upgrade->build->endpoint = &engine->new_server;
    vec_each (database, &engine->databases)
        if (!stage_database(upgrade, *database, error))
            return false;

    bool ok = build_prepare_transfer(upgrade->build, error);
    report_add_phase(upgrade->report, ESTIMATE_SAVING, start);
    return ok;
}

static bool read_nothing(void *context, const Endpoint *old, Error *error)
{
    return true;
}

/* The copy gets none of the old server's options, since they could name production's files. */
static UpgradeOptions describe(const CopyUpgrade *upgrade, Args *passed, Buf *output)
{
    const Cluster *old = &upgrade->copy->cluster;
    Scratch *scratch = upgrade->scratch;
    UpgradeOptions options = {.old = *old,
                              .new = scratch->cluster,
                              .major = scratch->major,
                              .transfer = TRANSFER_LINK,
                              .settings = upgrade->options->settings,
                              .pg_upgrade =
                                  bindir_find_pg_upgrade(&scratch->arena, scratch->bindir),
                              .superuser = upgrade->live->identity.superuser,
                              .new_inherited = scratch->server_options,
                              .old_port = PORT,
                              .english = true,
                              .output = output,
                              .working_directory = scratch->directory};

    args_add_all(passed, (char *[]){"-d", (char *)old->datadir, "-D", (char *)scratch->datadir,
                                    "-p", PORT_TEXT, "-P", PORT_TEXT, "--link", "--no-sync", NULL});
    options.no_statistics = upgrade->options->no_statistics;
    if (options.no_statistics)
        args_add(passed, "--no-statistics");
    options.passed = passed->items;
    options.old.endpoint.user = options.superuser;
    options.settings.shortcuts = options.settings.pipeline = true;
    options.settings.stage = options.settings.standby_kit = NULL;
    return options;
}

/* pg_upgrade lists the offending objects in files that go away with the scratch cluster. */
static void add_findings(const char *logs, Error *error)
{
    Arena arena = {0};
    Args names = {0};

    if (logs != NULL)
        (void)!file_list(path_directory(&arena, logs), &names);
    vec_each (name, &names) {
        Buf text = {0};

        if (text_is(strrchr(*name, '.'), ".txt") &&
            file_read_in(path_directory(&arena, logs), *name, &text))
            error_detail(error, "%s:\n%s", *name, buf_text(&text));
        buf_free(&text);
    }
    args_free(&names);
    arena_free(&arena);
}

/* The error is pg_upgrade's own, and becomes a failure of the report. */
static bool go_on_after_refusal(CopyUpgrade *upgrade, const Upgrade *run, RunResult result,
                                Error *error)
{
    Report *report = upgrade->report;
    RecordStep step = run->record.step;
    Error interruption = {0};

    if (step < RECORD_ACCEPTED)
        error_prefix(error, "this cluster is refused: ");
    error_detail(error, "%s", buf_text(run->options->output));
    add_findings(result.logs, error);
    if (step != RECORD_ACCEPTED || !upgrade->roles_refused)
        report_fail(report, NULL, error);
    error_clear(error);
    if (step >= RECORD_RESTORED)
        return true;

    /* Whatever fails here may follow from what pg_upgrade has refused. */
    report->databases.count = 0;
    if (!bare_restore_run(upgrade->copy, upgrade->scratch, &run->options->settings, report,
                          &interruption)) {
        error_prefix(&interruption, "the schema could not be tried any further: ");
        report_warn(report, NULL, &interruption);
    }
    error_clear(&interruption);
    return signals_check(error);
}

static bool run_upgrade(CopyUpgrade *upgrade, Error *error)
{
    RehearsalHooks hooks = {upgrade->earlier, before_transfer, upgrade};
    Report *report = upgrade->report;
    Args passed = {0};
    Buf output = {0};
    UpgradeOptions options = describe(upgrade, &passed, &output);
    Upgrade run = {.options = &options, .report = report, .rehearsal = &hooks};
    double start = report_now(report);

    record_prepare(&run.record, options.old.datadir, options.transfer, &report->arena);

    RunResult result = upgrade_run(&run, (OldServerReader){.read = read_nothing}, error);
    bool ok = result.status == 0;
    report_add_phase(report, ESTIMATE_UPGRADE, start);
    if (result.signal_number != 0) {
        kill(getpid(), result.signal_number);
    } else if (upgrade->held_back) {
        error_clear(error);
        ok = true;
    } else if (result.refused) {
        ok = go_on_after_refusal(upgrade, &run, result, error);
    }
    upgrade_free(&run);
    args_free(&passed);
    buf_free(&output);
    return ok;
}

bool copy_upgrade_run(CopyUpgrade *upgrade, Error *error)
{
    size_t count = upgrade->copy->databases.count;
    double start = report_now(upgrade->report);

    upgrade->digests = mem_alloc(count + 1, sizeof(BuildDigests));

    bool ok =
        imitate_slots(upgrade, error) && (upgrade->build == NULL || describe_copy(upgrade, error));
    private_server_stop(&upgrade->copy->server);
    if (upgrade->build != NULL)
        report_add_phase(upgrade->report, "census", start);
    ok = ok && run_upgrade(upgrade, error);
    for (size_t i = 0; i < count; i++) {
        buf_free(&upgrade->digests[i].schema);
        buf_free(&upgrade->digests[i].traffic);
    }
    free(upgrade->digests);
    return ok;
}
