#include "rehearse/rehearse.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "base/signals.h"
#include "base/tree.h"
#include "cluster/bindir.h"
#include "cluster/relation_count.h"
#include "config/config_copy.h"
#include "config/config_store.h"
#include "engine/restore_database.h"
#include "io/server_log.h"
#include "preflight/preflight.h"
#include "rehearse/estimate.h"
#include "rehearse/scratch.h"
#include "rehearse/scratch_guard.h"
#include "report/report_file.h"
#include "server/locks.h"
#include "stage/build.h"
#include "stage/directory.h"
#include "stage/transferred.h"

#define SAMPLE_MS 200

/* That are listed for one database. */
#define MOST_DIFFERENCES 20

typedef struct Rehearsal {
    const UpgradeOptions *options;
    RehearsalRequest request;
    Settings settings; /* a rehearsal always uses the shortcuts and the pipeline */
    Report *report;
    Live live;
    Scratch scratch;
    Preflight preflight;
    Stage earlier;
    StageBuild build;
    Engine engine;
    uv_timer_t sampler;
    bool refused;   /* by pg_upgrade's checks */
    bool unchecked; /* they did not come to their end */
    Rows *files;    /* by database of the engine */
    Error *error;   /* what ended the rehearsal early */
} Rehearsal;

static void on_sample(uv_timer_t *timer)
{
    Rehearsal *rehearsal = timer->data;
    uint64_t *peak = &rehearsal->report->rehearsal.backend_memory;

    *peak =
        MAX_OF(*peak, pool_largest_backend(rehearsal->engine.pool, &rehearsal->engine.new_server));
}

static void on_stage_checked(void *engine)
{
    pool_wake(((Engine *)engine)->pool);
}

static bool begin_engine(Engine *engine, Error *error)
{
    Rehearsal *rehearsal = container_of(engine, Rehearsal, engine);
    RestoreRequest request;

    uv_timer_init(engine->loop, &rehearsal->sampler);
    rehearsal->sampler.data = rehearsal;
    uv_timer_start(&rehearsal->sampler, on_sample, SAMPLE_MS, SAMPLE_MS);
    uv_unref((uv_handle_t *)&rehearsal->sampler);
    if (!live_start_dumps(&rehearsal->live, engine, rehearsal->scratch.directory, error))
        return false;
    engine_set_new_server(engine, &rehearsal->scratch.endpoint);
    if (engine->stage != NULL)
        stage_begin_checks(engine->stage, engine->loop, on_stage_checked, engine);
    request_default_restore(&request);
    restore_database_start_all(engine, &request);
    request_free_restore(&request);
    return true;
}

static void end_engine(Engine *engine)
{
    Rehearsal *rehearsal = container_of(engine, Rehearsal, engine);

    uv_close((uv_handle_t *)&rehearsal->sampler, NULL);
    live_end_dumps(&rehearsal->live);
}

static bool builds_on_earlier(const Rehearsal *rehearsal)
{
    return rehearsal->earlier.manifest.databases.count > 0 &&
           !error_is_set(&rehearsal->earlier.problem);
}

/* The same engine as in an upgrade, with the same overlap, so that its times carry over. */
static bool dump_and_restore(Rehearsal *rehearsal)
{
    Report *report = rehearsal->report;
    Engine *engine = &rehearsal->engine;
    double start = report_now(report);

    *engine = (Engine){.mode = ENGINE_REHEARSAL,
                       .major = rehearsal->scratch.major,
                       .bindir = rehearsal->scratch.bindir,
                       .settings = &rehearsal->settings,
                       .stage = builds_on_earlier(rehearsal) ? &rehearsal->earlier : NULL,
                       .records_digests = rehearsal->settings.stage != NULL,
                       .watcher = rehearsal->scratch.watcher,
                       .report = report};

    bool ok = engine_run(engine, NULL, begin_engine, end_engine, rehearsal->error);
    report_add_database_phases(report, report->phases.count);
    report_add_phase(report, ESTIMATE_DUMP_AND_RESTORE, start);
    report->rehearsal.disk = tree_size(rehearsal->scratch.directory);
    vec_each (database, &engine->databases)
        ok = ok && ((*database)->restored ||
                    error_set(rehearsal->error, "not every database was restored"));
    return ok;
}

/* A database that lacks an object, or that pg_upgrade refuses, differs for a known reason. */
static bool confirm_differences(Rehearsal *rehearsal)
{
    vec_each (each, &rehearsal->engine.databases) {
        Database *database = *each;

        if (database->incomplete || rehearsal->refused)
            continue;
        if (!verify_confirm(&database->doubts, &rehearsal->live.endpoint, database->survey_path,
                            rehearsal->error))
            return false;
        if (rehearsal->settings.verify == VERIFY_WARN) {
            engine_warn_of(database, &database->doubts);
            continue;
        }
        for (size_t i = 0; i < MIN_OF(database->doubts.count, MOST_DIFFERENCES); i++) {
            engine_hint_verify(&rehearsal->engine, &database->doubts.items[i].error);
            report_fail(rehearsal->report, database->name, &database->doubts.items[i].error);
        }
    }
    return true;
}

static bool check_locks(Rehearsal *rehearsal)
{
    Live *live = &rehearsal->live;
    bool ok = live_check_locks(live, rehearsal->settings.jobs, rehearsal->error);

    rehearsal->report->rehearsal.dump_locks = live->locks_needed;
    rehearsal->report->rehearsal.lock_capacity = live->lock_capacity;
    return ok;
}

static bool examine_live_server(Rehearsal *rehearsal)
{
    const UpgradeOptions *options = rehearsal->options;
    Live *live = &rehearsal->live;
    Error *error = rehearsal->error;

    if (!live_open(live, options->old, rehearsal->scratch.major, error))
        return false;
    if (options->settings.stage != NULL) {
        stage_open_earlier(&rehearsal->earlier, options->settings.stage, options->new.bindir,
                           rehearsal->scratch.datadir, live->identity.data_checksums);
        live_compare_with_stage(live, &rehearsal->earlier);
    }
    if (!check_locks(rehearsal))
        return false;
    rehearsal->build.data_checksums = live->identity.data_checksums;
    log_line("rehearsing the upgrade of %zu databases in \"%s\"", live->databases.count,
             rehearsal->scratch.directory);
    return true;
}

static bool create_scratch(Rehearsal *rehearsal)
{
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
    return ok || config_store_revert(scratch->datadir, rehearsal->error);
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
    if (rehearsal->request.checks_beforehand)
        preflight_run(&rehearsal->preflight);
    return true;
}

/* The checks have passed on these very catalogs, when the stage was made. */
static bool is_checked_already(const Rehearsal *rehearsal)
{
    const Live *live = &rehearsal->live;

    return rehearsal->preflight.plain && builds_on_earlier(rehearsal) &&
           rehearsal->earlier.manifest.checked &&
           memchr(live->unchanged, false, live->databases.count) == NULL;
}

/*
 * A refusal fails the rehearsal, which still goes on to find whatever else would fail.  But on a
 * server in use, prepared transactions come and go.
 */
static bool run_checks(Rehearsal *rehearsal)
{
    const UpgradeOptions *options = rehearsal->options;
    Error refusal = {0};

    if (is_checked_already(rehearsal) ||
        scratch_run_checks(&rehearsal->scratch, options->old.bindir, options->old.directory,
                           options->settings.jobs, &refusal))
        return true;
    if (!signals_check(rehearsal->error)) {
        /* They were cut short, and have refused nothing. */
    } else if (strstr(buf_text(&refusal.detail), "cluster contains prepared transactions") !=
               NULL) {
        error_set(&refusal, "pg_upgrade's checks ended early, at a prepared transaction");
        error_hint(&refusal, "To have the rest of them made, rehearse when there is none.");
        report_warn(rehearsal->report, NULL, &refusal);
        rehearsal->unchecked = true;
    } else {
        rehearsal->refused = true;
        buf_add_text(&refusal.message, ": its checks refuse this cluster");
        server_log_add_upgrade_complaint(buf_span(&refusal.detail), &refusal.message);
        report_fail(rehearsal->report, NULL, &refusal);
    }
    error_clear(&refusal);
    return true;
}

static bool restore_globals(Rehearsal *rehearsal)
{
    const UpgradeOptions *options = rehearsal->options;
    Scratch *scratch = &rehearsal->scratch;
    Report *report = rehearsal->report;
    Error *error = rehearsal->error;
    uint64_t locks =
        locks_for_restore(relation_counts_all_locks(options->old.datadir), options->settings.jobs);
    Rows rows = {0};
    bool ok =
        scratch_start(scratch, locks, error) &&
        scratch_restore_globals(scratch, rehearsal->preflight.roles_refused, error) &&
        query_one(&scratch->endpoint, "template1", "SHOW shared_preload_libraries", &rows, error) &&
        (options->settings.stage == NULL || build_begin(&rehearsal->build, error));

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

/* The staged rows are all frozen, so the scratch cluster's oldest XID is true of them. */
static bool fit_earlier_stage(Rehearsal *rehearsal)
{
    Stage *earlier = &rehearsal->earlier;
    Live *live = &rehearsal->live;
    Rows rows = {0};

    if (earlier->manifest.bindir == NULL)
        return true;
    stage_read_principals(earlier, &rehearsal->scratch.endpoint, true);
    if (!builds_on_earlier(rehearsal)) {
        log_line("every database is staged anew, because the earlier stage cannot be used: %s",
                 buf_text(&earlier->problem.message));
        memset(live->unchanged, false, live->databases.count);
        return check_locks(rehearsal);
    }

    bool ok =
        query_one(&rehearsal->scratch.endpoint, "template1",
                  "SELECT datfrozenxid, datminmxid FROM pg_database WHERE datname = 'template0'",
                  &rows, rehearsal->error);
    earlier->next_xid = (uint32_t)rows_number(&rows, 0, 0);
    earlier->next_multixact = (uint32_t)rows_number(&rows, 0, 1);
    rows_free(&rows);
    for (size_t i = 0; ok && i < live->databases.count; i++) {
        if (!live->unchanged[i])
            continue;
        report_add_database(rehearsal->report, rows_text(&live->databases, i, 1))->path = "stage";
        ok = build_keep(&rehearsal->build, &earlier->manifest,
                        (uint32_t)rows_number(&live->databases, i, 0), rehearsal->error);
    }
    return ok;
}

static bool list_files(Rehearsal *rehearsal)
{
    const Engine *engine = &rehearsal->engine;

    rehearsal->files = mem_alloc(engine->databases.count, sizeof(Rows));
    for (size_t i = 0; i < engine->databases.count; i++)
        if (!transferred_list(&rehearsal->scratch.endpoint, engine->databases.items[i]->name,
                              &rehearsal->files[i], rehearsal->error))
            return false;
    return true;
}

static bool freeze_databases(Rehearsal *rehearsal)
{
    vec_each (each, &rehearsal->engine.databases) {
        const Database *database = *each;
        const char *obstacle;

        if (!build_add(&rehearsal->build, database->oid, database->name, database->archive_path,
                       buf_text(&database->digest), &obstacle, rehearsal->error))
            return false;
        if (obstacle != NULL) {
            log_line("database \"%s\" is not staged, because %s", database->name, obstacle);
            database->report->reason = obstacle;
        } else if (rehearsal->engine.records_digests && database->digest.length == 0) {
            log_line(
                "database \"%s\" will be dumped in the upgrade, because its catalogs were written to "
                "during this dump; a further rehearsal may spare that",
                database->name);
        }
    }
    return true;
}

/* Only to be timed, so a link that fails does not matter. */
static bool link_files(Rehearsal *rehearsal)
{
    const char *directory =
        path_join(&rehearsal->scratch.arena, rehearsal->scratch.directory, "links");

    mkdir(directory, 0700);
    for (size_t i = 0; i < rehearsal->engine.databases.count; i++) {
        for (size_t row = 0; row < rehearsal->files[i].count; row++) {
            char *path = mem_format("%s/%s", rehearsal->scratch.datadir,
                                    transferred_path(&rehearsal->files[i], row));
            char *second = mem_format("%s/%zu", directory, row);

            if (link(path, second) == 0)
                unlink(second);
            free(path);
            free(second);
        }
    }
    return true;
}

static bool remove_files(Rehearsal *rehearsal)
{
    for (size_t i = 0; i < rehearsal->engine.databases.count; i++)
        if (!build_omit_files(&rehearsal->build, rehearsal->engine.databases.items[i]->oid,
                              &rehearsal->files[i], rehearsal->error))
            return false;
    return true;
}

static bool sync_scratch(Rehearsal *rehearsal)
{
    return scratch_sync(&rehearsal->scratch, rehearsal->error);
}

/* What was reused or left alone has not been timed, so then the earlier figures stand. */
static void estimate(Rehearsal *rehearsal)
{
    RehearsalReport *figures = &rehearsal->report->rehearsal;
    const Manifest *earlier = &rehearsal->earlier.manifest;
    bool partial = false;

    vec_each (database, &rehearsal->report->databases)
        partial |= text_is((*database)->path, "stage");
    estimate_downtime(rehearsal->report, rehearsal->settings.stage != NULL,
                      rehearsal->engine.records_digests);
    if (partial) {
        figures->downtime = MAX_OF(figures->downtime, earlier->downtime);
        figures->staged_downtime = MAX_OF(figures->staged_downtime, earlier->staged_downtime);
    }
    rehearsal->build.manifest.checked = !rehearsal->unchecked;
    rehearsal->build.manifest.downtime = figures->downtime;
    rehearsal->build.manifest.staged_downtime = figures->staged_downtime;
}

static bool finish_stage(Rehearsal *rehearsal)
{
    return build_finish(&rehearsal->build, rehearsal->error);
}

static bool timed(Rehearsal *rehearsal, const char *name, bool (*phase)(Rehearsal *rehearsal))
{
    double start = report_now(rehearsal->report);
    bool ok = signals_check(rehearsal->error) && phase(rehearsal);

    report_add_phase(rehearsal->report, name, start);
    return ok;
}

/* False if it could not be carried out.  What would fail the upgrade is in the report. */
static bool rehearse(Rehearsal *rehearsal)
{
    bool staged = rehearsal->settings.stage != NULL;

    if (!examine_live_server(rehearsal) || !timed(rehearsal, ESTIMATE_INITDB, create_scratch) ||
        (rehearsal->request.configured_like &&
         !timed(rehearsal, "configuration", copy_configuration)) ||
        !timed(rehearsal, "pre-upgrade checks", check_beforehand) ||
        !timed(rehearsal, ESTIMATE_CHECKS, run_checks) ||
        !timed(rehearsal, "globals", restore_globals) || !fit_earlier_stage(rehearsal) ||
        !dump_and_restore(rehearsal) || !confirm_differences(rehearsal))
        return false;
    if (rehearsal->report->failures.count > 0)
        return true;
    if (!timed(rehearsal, ESTIMATE_LIST, list_files) ||
        (staged && !timed(rehearsal, "freeze", freeze_databases)) ||
        !scratch_stop(&rehearsal->scratch, rehearsal->error) ||
        !timed(rehearsal, ESTIMATE_LINK, link_files) ||
        !timed(rehearsal, ESTIMATE_REMOVE, remove_files) ||
        !timed(rehearsal, ESTIMATE_SYNC, sync_scratch))
        return false;
    estimate(rehearsal);

    /* The point of no return, but only for an earlier stage: the live server is never changed. */
    return !staged || timed(rehearsal, "stage", finish_stage);
}

RunResult rehearse_run(const UpgradeOptions *options, RehearsalRequest request, Report *report,
                       Error *error)
{
    Rehearsal rehearsal = {.options = options,
                           .request = request,
                           .settings = options->settings,
                           .report = report,
                           .error = error};
    ScratchGuard guard;

    rehearsal.settings.shortcuts = rehearsal.settings.pipeline = report->is_rehearsal = true;
    if (scratch_guard_open(&guard, options->settings.stage, error)) {
        rehearsal.scratch = (Scratch){.directory = guard.directory,
                                      .datadir = guard.datadir,
                                      .socket_directory = guard.socket_directory,
                                      .bindir = options->new.bindir,
                                      .major = options->major,
                                      .options = options->new.options,
                                      .configured = request.configured_like != NULL,
                                      .watcher = &guard.guardian.watcher,
                                      .live = &rehearsal.live};
        rehearsal.build =
            (StageBuild){.stage = options->settings.stage,
                         .directory = path_join(&guard.arena, guard.directory, "built"),
                         .bindir = options->new.bindir,
                         .major = options->major,
                         .datadir = guard.datadir,
                         .endpoint = &rehearsal.scratch.endpoint};
        report->rehearsal.finished = rehearse(&rehearsal);
    }
    if (report->rehearsal.finished)
        report_count_failures(report, error);
    for (size_t i = 0; rehearsal.files != NULL && i < rehearsal.engine.databases.count; i++)
        rows_free(&rehearsal.files[i]);
    engine_free(&rehearsal.engine);
    stage_close(&rehearsal.earlier);
    build_free(&rehearsal.build);
    arena_free(&rehearsal.scratch.arena);
    live_free(&rehearsal.live);
    free(rehearsal.files);
    return scratch_guard_close(&guard, error);
}
