#include "standin/wrapped.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "cluster/column_versions.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "cluster/relation_count.h"
#include "engine/dump.h"
#include "engine/restore_database.h"
#include "io/lease.h"
#include "io/query.h"
#include "server/locks.h"
#include "server/server_settings.h"
#include "verify/counters.h"
#include "verify/survey.h"

#define DUMP_LEASES "pg_hoist.dump-leases"

/* Its presence also says that the restores have begun, so that any later start is the last. */
#define RESTORE_LEASES "pg_hoist.restore-leases"

/* Its presence says that the new server has had the start that serves pg_upgrade's checks. */
#define CHECKED_MARK "pg_hoist.checked"

typedef struct Host {
    Engine engine;
    const Call *call;
    bool finished;
} Host;

/* A start after the restores gets no tuning, which would stay in postmaster.opts. */
bool wrapped_takes(const Wrap *wrap, const Call *call)
{
    if (call->type != CALL_START || wrap->is_old)
        return call->type == CALL_DUMP || call->type == CALL_RESTORE || call->type == CALL_START;
    return call->dump_directory != NULL && counters_are_saved(call->dump_directory) &&
           !file_exists_in(call->dump_directory, RESTORE_LEASES);
}

/* Until it has passed those checks, the new cluster may be a live one. */
static bool is_first_start(const Call *call)
{
    char *path = mem_format("%s/" CHECKED_MARK, call->dump_directory);
    bool first = !file_exists(path);

    if (!call->probing)
        file_append(path, span_of(""));
    free(path);
    return first;
}

/* The old side's start is also the last moment at which its counters are pg_upgrade's. */
static bool size_locks(const Call *call, const Settings *settings, const char *datadir,
                       ServerStart *start, Error *error)
{
    const char *dumps = call->dump_directory;
    Control control = {0};
    bool ok;

    /* No stand-in is told pg_upgrade's -j, and each of its dumps gets a connection. */
    if (start->is_old) {
        start->locks = relation_counts_all_locks(datadir);
        ok = dumps == NULL || (control_read(&control, start->bindir, datadir, error) &&
                               counters_save(&control, dumps, error));
    } else if ((ok = counters_load(&control, dumps, error))) {
        start->locks =
            locks_for_restore(relation_counts_all_locks(control.datadir), settings->jobs);
    }
    control_free(&control);
    return ok;
}

bool wrapped_start(const Wrap *wrap, const Call *call, const Settings *settings, Args *command,
                   bool *tuned, Error *error)
{
    Arena arena = {0};
    const char *datadir = datadir_find(&arena, wrap->bindir, call->datadir);
    ServerStart start = {.bindir = wrap->bindir,
                         .major = datadir ? datadir_major(datadir) : 0,
                         .is_old = wrap->is_old};
    bool ours = start.major != 0 &&
                (wrap->is_old || (major_is_accelerated(start.major) && !is_first_start(call)));
    bool ok = !ours || size_locks(call, settings, datadir, &start, error);
    Error warning = {0};

    if (call->repeated) {
        server_settings_explain_untuned(wrap->is_old, &warning);
        log_error(&warning, "warning");
    }
    if (ours)
        free(call_start_arguments(call, &start, command));
    else
        call_real_arguments(call, wrap->bindir, command);
    *tuned = ours && !start.untuned;
    error_clear(&warning);
    arena_free(&arena);
    return ok;
}

static void on_finished(Engine *engine, Database *database)
{
    container_of(engine, Host, engine)->finished = true;
    pool_stop(engine->pool);
}

/* A running server's options file begins with the path of postgres.  NULL on failure. */
static const char *find_old_bindir(const char *datadir, Arena *arena, Error *error)
{
    const char *path = path_join(arena, datadir, "postmaster.opts");
    Buf options = {0};
    bool ok = file_read(path, &options) || error_file(error, "read file", path);
    const char *end = strstr(buf_text(&options), "/postgres \"");

    ok = ok && (end != NULL ||
                error_set(error, "could not find the old server's program in \"%s\"", path));

    const char *bindir =
        ok ? arena_strndup(arena, options.data, (size_t)(end - options.data)) : NULL;
    buf_free(&options);
    return bindir;
}

/*
 * Without a wrapped old side the counters are read while the old server runs.  Its control file
 * then still shows the last shutdown.
 */
static bool record_counters(const char *datadir, const char *dump_directory, Error *error)
{
    Arena arena = {0};
    const char *bindir = find_old_bindir(datadir, &arena, error);
    Control control = {0};
    bool ok = bindir != NULL && control_read(&control, bindir, datadir, error) &&
              counters_save(&control, dump_directory, error);

    control_free(&control);
    arena_free(&arena);
    return ok;
}

/*
 * A dump is the first call that can learn of both installations.  pg_upgrade asks for that of
 * template1 first.  If the old server does not answer, the dump itself says why.
 */
static bool check_minor_releases(const Wrap *wrap, const Call *call, Error *error)
{
    Arena arena = {0};
    Error unanswered = {0};
    Rows rows = {0};
    const char *bindir = NULL;

    if (call->type == CALL_DUMP && text_is(call->database, "template1") &&
        query_one(&call->endpoint, call->database, "SHOW data_directory", &rows, &unanswered))
        bindir = find_old_bindir(rows_text(&rows, 0, 0), &arena, &unanswered);

    bool ok = bindir == NULL || column_versions_check(bindir, wrap->bindir, error);
    rows_free(&rows);
    error_clear(&unanswered);
    arena_free(&arena);
    return ok;
}

/* No stand-in knows that its restore is the last, so each one checks the status files. */
static bool check_cluster(const Call *call, const Database *database, Error *error)
{
    Arena arena = {0};
    Control control = {0};
    bool first = text_is(database->name, "template1");
    const char *new_datadir = path_join(&arena, call->dump_directory, "../../..");
    bool ok = counters_load(&control, call->dump_directory, error) &&
              (!first || counters_check_unmoved(&control, error)) &&
              counters_check_status(&control, new_datadir, first, error);

    control_free(&control);
    arena_free(&arena);
    return ok;
}

static bool begin(Engine *engine, Error *error)
{
    const Call *call = container_of(engine, Host, engine)->call;
    Database *database =
        engine_add(engine, call->database ? call->database : "", call->oid, call->output_directory);
    Survey survey;

    if (call->type == CALL_DUMP) {
        engine_set_old_server(engine, &call->endpoint);
        dump_prepare(database, &call->dump);
        dump_start(database);
        return true;
    }

    /* The command line does not name the database, and the archive may not be ours to read. */
    if (!survey_load(&survey, database->survey_path, error))
        return false;
    database->name = database->report->name = arena_strdup(&engine->arena, survey.database);
    database->archived = database->surveyed = true;
    engine_set_new_server(engine, &call->endpoint);
    restore_database_start(database, &call->restore);
    return true;
}

bool wrapped_serve(const Wrap *wrap, const Call *call, Major major, const Settings *settings,
                   Error *error)
{
    if (!check_minor_releases(wrap, call, error))
        return false;

    bool is_dump = call->type == CALL_DUMP;
    char *path = mem_format("%s/%s", call->dump_directory, is_dump ? DUMP_LEASES : RESTORE_LEASES);
    Leases *leases = leases_open(path, settings->jobs, error);
    Report report;
    Host host = {.call = call,
                 .engine = {.mode = ENGINE_WRAPPED,
                            .major = major,
                            .bindir = wrap->bindir,
                            .settings = settings,
                            .report = &report,
                            .dumped = on_finished,
                            .restored = on_finished}};
    Engine *engine = &host.engine;

    report_init(&report, settings);

    bool ok = leases != NULL && engine_run(engine, leases, begin, NULL, error) && host.finished;
    if (ok && !is_dump)
        ok = check_cluster(call, engine->databases.items[0], error);
    else if (ok && !counters_are_saved(call->dump_directory))
        ok = record_counters(engine->old_datadir, call->dump_directory, error);
    engine_free(engine);
    report_free(&report);
    leases_close(leases);
    free(path);
    return ok;
}
