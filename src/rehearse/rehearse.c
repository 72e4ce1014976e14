#include "rehearse/rehearse.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "base/signals.h"
#include "base/tree.h"
#include "cluster/relation_count.h"
#include "config/config_copy.h"
#include "config/config_store.h"
#include "preflight/preflight.h"
#include "rehearse/background.h"
#include "rehearse/copy_upgrade.h"
#include "rehearse/estimate.h"
#include "rehearse/scratch_guard.h"
#include "state/situation.h"

/* What a scratch cluster may take: the WAL, initdb's files, and so much for the schema. */
#define FIXED_BYTES ((uint64_t)350 * 1000 * 1000)
#define BYTES_PER_CATALOG_BYTE 6
#define BYTES_PER_RELATION 12288

typedef struct Rehearsal {
    const UpgradeOptions *options;
    RehearsalRequest request;
    Report *report;
    Live live;
    Scratch scratch;
    Preflight preflight;
    Stage earlier;
    Map unchanged; /* the OIDs of the databases that the earlier stage has as they are now */
    bool current;  /* it has everything else as well */
    CatalogCopy copy;
    StageBuild build;
    Error *error; /* what ended the rehearsal early */
} Rehearsal;

static bool builds_stage(const Rehearsal *rehearsal)
{
    return rehearsal->options->settings.stage != NULL && !rehearsal->request.leaves_stage;
}

static bool is_unchanged(const Rehearsal *rehearsal, size_t row)
{
    uint32_t oid = (uint32_t)rows_number(&rehearsal->live.databases, row, 0);

    return map_get(&rehearsal->unchanged, map_key(&oid)) != MAP_NONE;
}

static bool is_all_unchanged(const Rehearsal *rehearsal)
{
    for (size_t i = 0; i < rehearsal->live.databases.count; i++)
        if (!is_unchanged(rehearsal, i))
            return false;
    return true;
}

/* pg_upgrade's checks look at more than the catalogs, such as at slots. */
static bool needs_copy(const Rehearsal *rehearsal)
{
    return !(builds_stage(rehearsal) ? rehearsal->current : is_all_unchanged(rehearsal)) ||
           (rehearsal->request.checks_beforehand && !rehearsal->preflight.plain);
}

/* A stage is a whole cluster, so it is built from all databases.  pg_upgrade needs template1. */
static bool is_left_out(const Rehearsal *rehearsal, size_t row)
{
    return rehearsal->request.leaves_stage && is_unchanged(rehearsal, row) &&
           !text_is(rows_text(&rehearsal->live.databases, row, 1), "template1");
}

/* If pg_upgrade has to run, a database with an obstacle is restored although it is unchanged. */
static void foresee_switch(Rehearsal *rehearsal)
{
    const Live *live = &rehearsal->live;
    Buf obstacle = {0};

    if (is_all_unchanged(rehearsal) && live_is_staged(live, &rehearsal->earlier, false))
        return;
    rehearsal->report->switch_reason =
        "a schema, a role or a database has changed since the stage was made";
    for (size_t i = 0; i < live->databases.count; i++) {
        uint32_t oid = (uint32_t)rows_number(&live->databases, i, 0);

        if (stage_read_file(&rehearsal->earlier, oid, STAGE_OBSTACLE, &obstacle))
            *map_slot(&rehearsal->unchanged, map_key(&oid)) = MAP_NONE;
    }
    buf_free(&obstacle);
}

static bool examine_live_server(Rehearsal *rehearsal)
{
    const UpgradeOptions *options = rehearsal->options;
    Live *live = &rehearsal->live;

    if (!live_open(live, options->old, options->major, rehearsal->error))
        return false;
    rehearsal->report->rehearsal.lock_capacity = live->lock_capacity;
    rehearsal->build.data_checksums = live->identity.data_checksums;
    if (options->settings.stage != NULL) {
        stage_open_earlier(&rehearsal->earlier, options->settings.stage, options->new.bindir,
                           rehearsal->scratch.datadir, live->identity.data_checksums,
                           !builds_stage(rehearsal));
        if (rehearsal->request.leaves_stage && situation_is_unused(&options->new))
            stage_compare_template0(&rehearsal->earlier, &options->new);
        if (!rehearsal->request.outdated)
            live_find_unchanged(live, &rehearsal->earlier, &rehearsal->unchanged);
        if (rehearsal->request.leaves_stage && digest_is_possible(live->major))
            foresee_switch(rehearsal);
        rehearsal->current =
            builds_stage(rehearsal) && is_all_unchanged(rehearsal) &&
            rehearsal->earlier.manifest.statistics == rehearsal->build.statistics &&
            (rehearsal->earlier.manifest.verified || rehearsal->request.follows_another) &&
            live_is_staged(live, &rehearsal->earlier, !rehearsal->request.follows_another);
    }
    return true;
}

/* The file system may be production's, whose server panics when it is full. */
static bool has_room(Rehearsal *rehearsal)
{
    const Rows *databases = &rehearsal->live.databases;
    const char *directory = rehearsal->scratch.directory;
    CatalogCopy *copy = &rehearsal->copy;
    RelationCounts counts = {0};

    /* A line break has been reported, and would end pg_upgrade before the other databases. */
    map_free(&copy->left_out);
    for (size_t i = 0; i < databases->count; i++)
        if (is_left_out(rehearsal, i) || strpbrk(rows_text(databases, i, 1), "\r\n") != NULL)
            *map_slot(&copy->left_out,
                      map_key(&(uint32_t){(uint32_t)rows_number(databases, i, 0)})) = 1;

    relation_counts_read(&counts, copy->live->datadir);

    uint64_t needed = copy->spare_bytes + catalog_copy_size(copy, &counts);
    vec_each (database, &counts)
        if (map_get(&copy->left_out, map_key(&database->oid)) == MAP_NONE)
            needed +=
                database->bytes * BYTES_PER_CATALOG_BYTE + database->relations * BYTES_PER_RELATION;
    free(counts.items);

    uint64_t available = file_free_space(directory);
    if (available >= needed)
        return true;
    error_set(rehearsal->error, "too little free space for the scratch cluster in \"%s\"",
              directory);
    error_detail(rehearsal->error, "It may need %" PRIu64 " MB, and %" PRIu64 " MB are free.",
                 needed / 1000000, available / 1000000);
    return error_hint(rehearsal->error, "Choose another place with TMPDIR or --stage.");
}

static bool create_scratch(Rehearsal *rehearsal)
{
    log_line("rehearsing the upgrade of %zu databases in \"%s\"", rehearsal->live.databases.count,
             rehearsal->scratch.directory);
    return scratch_create(&rehearsal->scratch, rehearsal->error);
}

/* With a configuration that is refused, the rest is still tried with initdb's. */
static bool copy_configuration(Rehearsal *rehearsal)
{
    Scratch *scratch = &rehearsal->scratch;
    Error refusal = {0};
    bool ok = config_copy(
        &(ConfigCopy){rehearsal->request.configured_like, &scratch->cluster,
                      &rehearsal->live.identity, scratch->socket_directory, rehearsal->report,
                      rehearsal->request.configured_like == &rehearsal->options->new},
        &refusal);

    if (!ok)
        report_fail(rehearsal->report, NULL, &refusal);
    error_clear(&refusal);
    return (ok || config_store_revert(scratch->datadir, rehearsal->error)) &&
           scratch_limit_sizes(scratch, rehearsal->error);
}

static bool check_beforehand(Rehearsal *rehearsal)
{
    const UpgradeOptions *options = rehearsal->options;

    rehearsal->preflight = (Preflight){.old = &options->old,
                                       .new = &rehearsal->scratch.cluster,
                                       .target = options->new.datadir,
                                       .transfer = options->transfer,
                                       .private_directory = rehearsal->scratch.socket_directory,
                                       .report = rehearsal->report};
    preflight_run(&rehearsal->preflight);
    return true;
}

static bool note_libraries(Rehearsal *rehearsal, const Endpoint *scratch)
{
    Report *report = rehearsal->report;
    Rows rows = {0};
    bool ok =
        query_one(scratch, "template1", "SHOW shared_preload_libraries", &rows, rehearsal->error);

    report->rehearsal.preloaded_libraries = arena_strdup(&report->arena, rows_text(&rows, 0, 0));
    if (ok && !text_is_empty(rehearsal->live.preloaded_libraries) &&
        text_is_empty(rows_text(&rows, 0, 0)))
        log_line(
            "warning: the live server preloads %s and the scratch server nothing; if the new cluster "
            "will, add --copy-config, or -O \"-c shared_preload_libraries=...\"",
            rehearsal->live.preloaded_libraries);
    rows_free(&rows);
    return ok;
}

static void fit_earlier_stage(Rehearsal *rehearsal, const Endpoint *scratch)
{
    Stage *earlier = &rehearsal->earlier;

    stage_read_principals(earlier, scratch);
    if (!error_is_set(&earlier->problem))
        return;
    map_free(&rehearsal->unchanged);
    rehearsal->current = false;
    if (builds_stage(rehearsal))
        log_line("every database is staged anew, because the earlier stage cannot be used: %s",
                 buf_text(&earlier->problem.message));
}

/* A stage is good only for a new cluster whose template1 is like this one's. */
static bool examine_scratch(Rehearsal *rehearsal)
{
    Scratch *scratch = &rehearsal->scratch;
    PrivateServer server = {
        .cluster = &scratch->cluster,
        .directory = scratch->socket_directory,
        .options = arena_format(&scratch->arena, "%s -b -c fsync=off", scratch->server_options)};
    bool ok = (private_server_start(&server, rehearsal->error) ||
               error_prefix(rehearsal->error, "the scratch server would not start: ")) &&
              note_libraries(rehearsal, &server.endpoint);

    rehearsal->build.endpoint = &server.endpoint;
    ok = ok && (!builds_stage(rehearsal) || build_begin(&rehearsal->build, rehearsal->error));
    rehearsal->build.endpoint = NULL;
    if (ok && rehearsal->earlier.manifest.bindir != NULL)
        fit_earlier_stage(rehearsal, &server.endpoint);
    private_server_stop(&server);
    return ok;
}

static bool make_copy(Rehearsal *rehearsal)
{
    return catalog_copy_make(&rehearsal->copy, rehearsal->error);
}

static bool upgrade_copy(Rehearsal *rehearsal)
{
    Stage *earlier = &rehearsal->earlier;
    bool uses_earlier = rehearsal->request.leaves_stage ||
                        (earlier->manifest.databases.count > 0 && !error_is_set(&earlier->problem));
    bool ok =
        copy_upgrade_run(&(CopyUpgrade){.options = rehearsal->options,
                                        .live = &rehearsal->live,
                                        .copy = &rehearsal->copy,
                                        .scratch = &rehearsal->scratch,
                                        .earlier = uses_earlier ? earlier : NULL,
                                        .build = builds_stage(rehearsal) ? &rehearsal->build : NULL,

                                        .roles_refused = rehearsal->preflight.roles_refused,
                                        .report = rehearsal->report},
                         rehearsal->error);

    rehearsal->report->rehearsal.disk = tree_size(rehearsal->scratch.directory);
    return ok;
}

static void remove_copy(void *copy)
{
    tree_remove(((const CatalogCopy *)copy)->cluster.datadir);
}

/* The copy goes before the sync, which would write it to the disk for nothing. */
static bool clear_away(Rehearsal *rehearsal)
{
    uv_thread_t remover;
    bool beside = uv_thread_create(&remover, remove_copy, &rehearsal->copy) == 0;
    Cluster scratch = rehearsal->scratch.cluster;

    scratch.options = rehearsal->scratch.server_options;

    bool ok = !builds_stage(rehearsal) ||
              build_detach(&rehearsal->build, &scratch, rehearsal->scratch.socket_directory,
                           rehearsal->error);

    if (beside)
        uv_thread_join(&remover);
    return ok;
}

/* Only to be timed. */
static bool sync_scratch(Rehearsal *rehearsal)
{
    return scratch_sync(&rehearsal->scratch, rehearsal->error);
}

static void report_unchanged(Rehearsal *rehearsal, bool copied)
{
    const Rows *databases = &rehearsal->live.databases;

    for (size_t i = 0; i < databases->count; i++)
        if (!copied || is_left_out(rehearsal, i))
            report_add_database(rehearsal->report, rows_text(databases, i, 1))->path = "stage";
}

/* What was reused or left alone has not been timed, so then the earlier figures stand. */
static void estimate(Rehearsal *rehearsal)
{
    RehearsalReport *figures = &rehearsal->report->rehearsal;
    const Manifest *earlier = &rehearsal->earlier.manifest;
    bool partial = false;

    vec_each (database, &rehearsal->report->databases)
        partial |= text_is((*database)->path, "stage");
    estimate_downtime(rehearsal->report, rehearsal->options->settings.stage != NULL,
                      census_is_possible(rehearsal->live.major));
    if (partial) {
        figures->downtime = MAX_OF(figures->downtime, earlier->downtime);
        figures->staged_downtime = MAX_OF(figures->staged_downtime, earlier->staged_downtime);
        figures->changed_downtime = MAX_OF(figures->changed_downtime, earlier->changed_downtime);
    }
}

/* The point of no return, but only for an earlier stage: the live server is never changed. */
static bool finish_stage(Rehearsal *rehearsal)
{
    const Report *report = rehearsal->report;
    Manifest *manifest = &rehearsal->build.manifest;

    manifest->verified = report->differences == 0;
    manifest->downtime = report->rehearsal.downtime;
    manifest->staged_downtime = report->rehearsal.staged_downtime;
    manifest->changed_downtime = report->rehearsal.changed_downtime;
    return build_finish(&rehearsal->build, rehearsal->scratch.directory, rehearsal->error);
}

static bool timed(Rehearsal *rehearsal, const char *name, bool (*phase)(Rehearsal *rehearsal))
{
    double start = report_now(rehearsal->report);
    bool ok = signals_check(rehearsal->error) && phase(rehearsal);

    report_add_phase(rehearsal->report, name, start);
    return ok;
}

/* False if it could not be carried out.  What would fail the upgrade is in the report. */
static bool rehearse(void *context, Error *error)
{
    Rehearsal *rehearsal = context;
    RehearsalRequest request = rehearsal->request;

    if (!timed(rehearsal, "comparison", examine_live_server))
        return false;
    if (request.follows_another && rehearsal->current) {
        report_unchanged(rehearsal, false);
        estimate(rehearsal);
        return true;
    }
    if (!has_room(rehearsal) || !timed(rehearsal, "initdb", create_scratch) ||
        (request.configured_like && !timed(rehearsal, "configuration", copy_configuration)) ||
        (request.checks_beforehand && !timed(rehearsal, "pre-upgrade checks", check_beforehand)) ||
        !examine_scratch(rehearsal))
        return false;

    bool copies = needs_copy(rehearsal);
    if (copies &&
        !(has_room(rehearsal) && timed(rehearsal, "copy", make_copy) && upgrade_copy(rehearsal)))
        return false;
    report_unchanged(rehearsal, copies);
    if (rehearsal->report->failures.count > 0 || request.leaves_stage)
        return true;
    if (copies && !(timed(rehearsal, builds_stage(rehearsal) ? "freeze" : "clean-up", clear_away) &&
                    timed(rehearsal, ESTIMATE_SYNC, sync_scratch)))
        return false;
    estimate(rehearsal);
    return !builds_stage(rehearsal) || !copies || timed(rehearsal, "stage", finish_stage);
}

static void place(Rehearsal *rehearsal, ScratchGuard *guard)
{
    const UpgradeOptions *options = rehearsal->options;

    rehearsal->scratch = (Scratch){.directory = guard->directory,
                                   .datadir = guard->datadir,
                                   .socket_directory = guard->socket_directory,
                                   .bindir = options->new.bindir,
                                   .major = options->major,
                                   .options = options->new.options,

                                   .watcher = &guard->guardian.watcher,
                                   .live = &rehearsal->live};
    rehearsal->copy = (CatalogCopy){.live = &rehearsal->live.cluster,
                                    .directory = path_join(&guard->arena, guard->directory, "copy"),
                                    .private_directory = guard->copy_socket_directory,
                                    .spare_bytes = BACKGROUND_SPARE_BYTES + FIXED_BYTES};
    rehearsal->build =
        (StageBuild){.stage = options->settings.stage,
                     .directory = path_join(&guard->arena, guard->directory, "built"),
                     .bindir = options->new.bindir,
                     .major = options->major,
                     .datadir = guard->datadir,
                     .statistics = upgrade_options_keep_statistics(options)};
}

RunResult rehearse_run(const UpgradeOptions *options, RehearsalRequest request, Report *report,
                       Error *error)
{
    Rehearsal rehearsal = {
        .options = options, .request = request, .report = report, .error = error};
    ScratchGuard guard;

    report->is_rehearsal = true;
    if (scratch_guard_open(&guard, builds_stage(&rehearsal) ? options->settings.stage : NULL,
                           error)) {
        place(&rehearsal, &guard);
        report->rehearsal.finished = background_run(
            (Background){rehearse, &rehearsal, guard.directory, options->settings.jobs}, error);
    }
    estimate_order_phases(report);
    if (report->rehearsal.finished)
        report_count_failures(report, error);
    catalog_copy_free(&rehearsal.copy);
    stage_close(&rehearsal.earlier);
    build_free(&rehearsal.build);
    map_free(&rehearsal.unchanged);
    arena_free(&rehearsal.scratch.arena);
    live_free(&rehearsal.live);
    return scratch_guard_close(&guard, error);
}
