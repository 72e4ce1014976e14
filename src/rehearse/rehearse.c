#include "rehearse/rehearse.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "archive/reader.h"
#include "base/file.h"
#include "rehearse/outcome.h"
#include "rehearse/scratch.h"
#include "rehearse/shelter.h"
#include "stage/build.h"
#include "stage/drift.h"
#include "upgrade/bindir.h"
#include "upgrade/census.h"
#include "upgrade/restore.h"
#include "upgrade/server.h"

#define SAMPLE_MS 200

/* That are listed for one database. */
#define MOST_DIFFERENCES 20

/*
 * The files that pg_upgrade replaces with the old cluster's, so that a stage needs none.  The
 * conditions must be pg_upgrade's own: a file that neither side brings is missing for good.
 */
static const char transferred_files[] =
    "WITH tables AS (SELECT c.oid, reltoastrelid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
    " WHERE relkind IN ('r', 'm') AND (c.oid = 2613 OR c.oid >= 16384 AND nspname !~ '^pg_(toast_)?temp_'"
    " AND nspname NOT IN ('pg_catalog', 'information_schema', 'binary_upgrade', 'pg_toast'))),"
    " heaps AS (SELECT oid FROM tables UNION ALL SELECT reltoastrelid FROM tables WHERE reltoastrelid <> 0)"
    " SELECT pg_relation_filepath(oid) FROM heaps UNION ALL SELECT pg_relation_filepath(indexrelid)"
    " FROM pg_index WHERE indrelid IN (SELECT oid FROM heaps)";

typedef struct Rehearsal {
    const RehearsalSpec *spec;
    Report report;
    Live live;
    Scratch scratch;
    StageBuild build;
    Engine engine;
    Call restore_call;
    uv_timer_t sampler;
    size_t restored;
    bool refused; /* by pg_upgrade's checks */
    Args files;
    Error error; /* what ended the rehearsal early */
} Rehearsal;

static void note_failure(Rehearsal *rehearsal, const char *database, const Error *error)
{
    error_print(error, "error");
    report_add_failure(&rehearsal->report, database, error);
}

static void on_object_failed(Engine *engine, const Database *database, const Error *error)
{
    note_failure(container_of(engine, Rehearsal, engine), database->name, error);
}

static void on_failed(Engine *engine, const Error *error)
{
    error_copy(&container_of(engine, Rehearsal, engine)->error, error);
}

static void on_restored(Engine *engine, Database *database)
{
    Rehearsal *rehearsal = container_of(engine, Rehearsal, engine);

    if (text_is(database->name, "template1"))
        restore_start_others(database, &rehearsal->restore_call);
    rehearsal->restored++;
}

static void on_sample(uv_timer_t *timer)
{
    Rehearsal *rehearsal = timer->data;
    uint64_t *peak = &rehearsal->report.rehearsal.backend_memory;

    *peak =
        MAX_OF(*peak, pool_largest_backend(rehearsal->engine.pool, &rehearsal->engine.new_server));
}

/* The same engine as in an upgrade, with the same overlap, so that its times carry over. */
static bool dump_and_restore(Rehearsal *rehearsal)
{
    const Scratch *scratch = &rehearsal->scratch;
    const Endpoint *own = &scratch->endpoint;
    Engine *engine = &rehearsal->engine;
    uv_loop_t loop;

    if (!pool_open_loop(&loop, &rehearsal->error))
        return false;
    *engine = (Engine){.loop = &loop,

                       .major = scratch->major,
                       .bindir = scratch->bindir,

                       .keep_archives = true,
                       .live = true,
                       .report = &rehearsal->report,
                       .new_server = *own,
                       .restored = on_restored,
                       .failed = on_failed,
                       .object_failed = on_object_failed};
    engine_open(engine, NULL);
    call_parse(&rehearsal->restore_call,
               (char *[]){"pg_restore", "--host", (char *)own->host, "--port", (char *)own->port,
                          "--username", (char *)own->user, "--create", "--exit-on-error",
                          "--dbname", "template1", "pg_upgrade_dump_1.custom", NULL},
               NULL);
    uv_timer_init(&loop, &rehearsal->sampler);
    rehearsal->sampler.data = rehearsal;
    uv_timer_start(&rehearsal->sampler, on_sample, SAMPLE_MS, SAMPLE_MS);
    uv_unref((uv_handle_t *)&rehearsal->sampler);

    double start = report_now(&rehearsal->report);
    if (live_start_dumps(&rehearsal->live, engine, scratch->directory, &rehearsal->error)) {
        vec_each (database, &engine->databases)
            if (text_is((*database)->name, "template1"))
                restore_start(*database, &rehearsal->restore_call);
        uv_run(&loop, UV_RUN_DEFAULT);
    }
    report_add_database_phases(&rehearsal->report, rehearsal->report.phases.count);
    report_add_phase(&rehearsal->report, "dump and restore", start);
    uv_close((uv_handle_t *)&rehearsal->sampler, NULL);
    live_end_dumps(&rehearsal->live);
    engine_close_loop(engine);
    return !error_is_set(&rehearsal->error) &&
           (rehearsal->restored == engine->databases.count ||
            error_set(&rehearsal->error, "not every database was restored"));
}

/* pg_upgrade's checks let these pass, but it cannot put them into the command that dumps them. */
static void check_names(Rehearsal *rehearsal)
{
    const Rows *databases = &rehearsal->live.databases;
    Error error = {0};

    for (size_t i = 0; i < databases->count; i++) {
        const char *name = rows_text(databases, i, 1);

        if (strpbrk(name, "\r\n") == NULL)
            continue;
        error_set(&error, "pg_upgrade refuses database \"%s\", whose name has a line break", name);
        error_hint(&error, "Rename it. Its OID is %s.", rows_text(databases, i, 0));
        note_failure(rehearsal, name, &error);
    }
    error_clear(&error);
}

/* A database that lacks an object, or that pg_upgrade refuses, differs for a known reason. */
static bool confirm_differences(Rehearsal *rehearsal)
{
    vec_each (each, &rehearsal->engine.databases) {
        Database *database = *each;

        if (database->incomplete || rehearsal->refused)
            continue;
        if (!verify_confirm(&database->doubts, &rehearsal->live.endpoint, database->survey_path,
                            &rehearsal->error))
            return false;
        if (rehearsal->spec->settings.verify == VERIFY_WARN) {
            engine_warn_of(database, &database->doubts);
            continue;
        }
        for (size_t i = 0; i < MIN_OF(database->doubts.count, MOST_DIFFERENCES); i++) {
            engine_hint_verify(&rehearsal->engine, &database->doubts.items[i].error);
            note_failure(rehearsal, database->name, &database->doubts.items[i].error);
        }
    }
    return true;
}

static bool prepare_scratch(Rehearsal *rehearsal)
{
    const RehearsalSpec *spec = rehearsal->spec;
    Scratch *scratch = &rehearsal->scratch;
    Report *report = &rehearsal->report;
    Error *error = &rehearsal->error;
    Error refusal = {0};
    Rows rows = {0};

    double start = report_now(report);
    if (!scratch_create(scratch, error))
        return false;
    start = report_add_phase(report, "initdb", start);

    /* A refusal fails the rehearsal, which still goes on to find whatever else would fail. */
    if (!scratch_run_checks(scratch, spec->old.bindir, spec->old.directory, spec->settings.jobs,
                            &refusal)) {
        buf_add_text(&refusal.message, ": its checks refuse this cluster");
        note_failure(rehearsal, NULL, &refusal);
        rehearsal->refused = true;
        error_clear(&refusal);
    }
    start = report_add_phase(report, "checks", start);

    bool ok =
        scratch_start(
            scratch, server_restore_locks(census_all_locks(spec->old.datadir), spec->settings.jobs),
            error) &&
        scratch_restore_globals(scratch, error) &&
        query_one(&scratch->endpoint, "template1", "SHOW shared_preload_libraries", &rows, error) &&
        (spec->settings.stage == NULL || build_begin(&rehearsal->build, error));
    report->rehearsal.preloaded_libraries = arena_strdup(&report->arena, rows_text(&rows, 0, 0));
    if (ok && !text_is_empty(rehearsal->live.preloaded_libraries) &&
        text_is_empty(rows_text(&rows, 0, 0)))
        log_line(
            "warning: the live server preloads %s and the scratch server nothing; if the new cluster "
            "will, add -O \"-c shared_preload_libraries=...\"",
            rehearsal->live.preloaded_libraries);
    rows_free(&rows);
    report_add_phase(report, "globals", start);
    return ok;
}

static bool stage_databases(Rehearsal *rehearsal)
{
    double start = report_now(&rehearsal->report);
    bool ok = true;

    vec_each (each, &rehearsal->engine.databases) {
        const Database *database = *each;
        ArchiveReader reader = {0};
        const char *obstacle = reader_read_file(&reader, database->archive_path) == READ_DONE
                                   ? drift_obstacle(reader.archive, rehearsal->scratch.major)
                                   : "its archive is not one that pg_hoist reads";

        reader_free(&reader);
        ok = ok && (obstacle != NULL || build_find_obstacle(&rehearsal->build, database->name,
                                                            &obstacle, &rehearsal->error));
        database->report->reason = obstacle;
        if (obstacle != NULL)
            log_line("database \"%s\" is not staged, because %s", database->name, obstacle);
        else
            ok = ok && build_freeze(&rehearsal->build, database->oid, database->name,
                                    database->archive_path, &rehearsal->error);
    }
    report_add_phase(&rehearsal->report, "freeze", start);
    return ok;
}

static bool list_files(Rehearsal *rehearsal)
{
    double start = report_now(&rehearsal->report);
    Rows rows = {0};
    bool ok = true;

    vec_each (database, &rehearsal->engine.databases) {
        ok = ok && query_run(&rehearsal->scratch.endpoint, (*database)->name,
                             (const char *[]){"SET enable_nestloop = off", transferred_files, NULL},
                             &rows, &rehearsal->error);
        args_add_all(&rehearsal->files, rows.values.items);
        rows_free(&rows);
    }
    report_add_phase(&rehearsal->report, "list relations", start);
    return ok;
}

/* Only to be timed: pg_upgrade looks for each file's forks and segments, and links what it finds.
 */
static void link_files(Rehearsal *rehearsal)
{
    double start = report_now(&rehearsal->report);
    const char *directory =
        path_join(&rehearsal->scratch.arena, rehearsal->scratch.directory, "links");

    mkdir(directory, 0700);
    vec_each (file, &rehearsal->files) {
        char *path = mem_format("%s/%s", rehearsal->scratch.datadir, *file);
        char *second = mem_format("%s/%zu", directory, (size_t)(file - rehearsal->files.items));

        if (link(path, second) == 0)
            unlink(second);
        free(path);
        free(second);
    }
    report_add_phase(&rehearsal->report, "link files", start);
}

/* pg_upgrade would leave a staged free space or visibility map where the old relation has none. */
static bool remove_files(Rehearsal *rehearsal)
{
    static const char *const forks[] = {"", "_fsm", "_vm"};
    double start = report_now(&rehearsal->report);
    bool ok = true;

    vec_each (file, &rehearsal->files) {
        for (size_t i = 0; ok && i < lengthof(forks); i++) {
            char *path = mem_format("%s/%s%s", rehearsal->scratch.datadir, *file, forks[i]);

            ok = unlink(path) == 0 || errno == ENOENT ||
                 error_file(&rehearsal->error, "remove file", path);
            free(path);
        }
    }
    report_add_phase(&rehearsal->report, "remove files", start);
    return ok;
}

static bool rehearse(Rehearsal *rehearsal, const Shelter *shelter)
{
    const RehearsalSpec *spec = rehearsal->spec;
    Report *report = &rehearsal->report;
    Live *live = &rehearsal->live;
    Error *error = &rehearsal->error;

    if (!live_open(live, spec->old, rehearsal->scratch.major, error) ||
        !live_check_locks(live, spec->settings.jobs, error) || !shelter_clear_stage(shelter, error))
        return false;
    report->rehearsal.dump_locks = live->locks_needed;
    report->rehearsal.lock_capacity = live->lock_capacity;
    rehearsal->build.data_checksums = live->identity.data_checksums;
    log_line("rehearsing the upgrade of %zu databases in \"%s\"", live->databases.count,
             rehearsal->scratch.directory);
    check_names(rehearsal);
    if (!prepare_scratch(rehearsal) || !dump_and_restore(rehearsal) ||
        !confirm_differences(rehearsal))
        return false;
    report->rehearsal.disk = file_tree_size(rehearsal->scratch.directory);
    if (report->failures.count > 0)
        return true;
    if (!list_files(rehearsal) || (spec->settings.stage != NULL && !stage_databases(rehearsal)) ||
        !scratch_stop(&rehearsal->scratch, error))
        return false;
    link_files(rehearsal);
    if (!remove_files(rehearsal))
        return false;

    double start = report_now(report);
    if (!scratch_sync(&rehearsal->scratch, error))
        return false;
    start = report_add_phase(report, "sync", start);
    outcome_estimate(report, spec->settings.stage != NULL);
    if (spec->settings.stage == NULL)
        return true;

    bool ok = build_finish(&rehearsal->build, error);
    report_add_phase(report, "stage", start);
    return ok;
}

static int work(const Shelter *shelter, const void *context)
{
    const RehearsalSpec *spec = context;
    Rehearsal rehearsal = {.spec = spec};
    Error *error = &rehearsal.error;
    Error trouble = {0};
    Buf summary = {0};

    rehearsal.scratch = (Scratch){.directory = shelter->directory,
                                  .datadir = shelter->datadir,
                                  .socket_directory = shelter->socket_directory,
                                  .bindir = spec->new_bindir,
                                  .major = major_find(bindir_version(spec->new_bindir) / 10000),
                                  .options = spec->new_options,
                                  .live = &rehearsal.live};
    rehearsal.build = (StageBuild){.directory = spec->settings.stage,
                                   .bindir = spec->new_bindir,
                                   .datadir = shelter->datadir,
                                   .endpoint = &rehearsal.scratch.endpoint};

    bool reporting = report_open(&rehearsal.report, &spec->settings, error);
    rehearsal.report.is_rehearsal = true;
    if (reporting && rehearse(&rehearsal, shelter)) {
        size_t failures = rehearsal.report.failures.count;

        outcome_describe(&rehearsal.report, failures == 0, spec->settings.stage, &summary);
        (void)!file_write_all(STDOUT_FILENO, summary.data, summary.length);
        if (failures > 0)
            error_set(error, "the upgrade would fail, for %zu reason%s listed above", failures,
                      failures > 1 ? "s" : "");
    }

    bool passed = !error_is_set(error);
    if (!passed)
        error_print(error, "error");
    if (!report_write(&rehearsal.report, passed ? NULL : error, &trouble))
        error_print(&trouble, "warning");
    if (rehearsal.engine.pool != NULL)
        engine_free(&rehearsal.engine);
    call_free(&rehearsal.restore_call);
    build_free(&rehearsal.build);
    arena_free(&rehearsal.scratch.arena);
    live_free(&rehearsal.live);
    report_free(&rehearsal.report);
    args_free(&rehearsal.files);
    error_clear(error);
    error_clear(&trouble);
    buf_free(&summary);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

int rehearse_run(const RehearsalSpec *spec)
{
    return shelter_run(&(Shelter){.stage = spec->settings.stage, .settings = &spec->settings}, work,
                       spec);
}
