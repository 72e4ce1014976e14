#include "upgrade/wrapped.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "replay/lease.h"
#include "upgrade/census.h"
#include "upgrade/control.h"
#include "upgrade/dump.h"
#include "upgrade/restore.h"
#include "upgrade/server.h"
#include "upgrade/survey.h"

#define DUMP_LEASES "pg_hoist.dump-leases"

/* Its presence also says that the restores have begun, so that any later start is the last. */
#define RESTORE_LEASES "pg_hoist.restore-leases"

/* Its presence says that the new server has had the start that serves pg_upgrade's checks. */
#define CHECKED_MARK "pg_hoist.checked"

typedef struct Host {
    Engine engine;
    Error *error;
    bool finished;
} Host;

/* A start after the restores gets nothing of ours, and so leaves nothing behind. */
bool wrapped_takes(const Wrap *wrap, const Call *call)
{
    if (call->type != CALL_START || wrap->is_old)
        return call->type == CALL_DUMP || call->type == CALL_RESTORE || call->type == CALL_START;
    return call->dump_directory != NULL && control_is_saved(call->dump_directory) &&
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

bool wrapped_start(const Wrap *wrap, const Call *call, const Settings *settings, Args *command,
                   bool *tuned, Error *error)
{
    Arena arena = {0};
    Control control = {0};
    const char *datadir = server_data_directory(&arena, wrap->bindir, call->datadir);
    ServerNeeds needs = {.is_old = wrap->is_old,
                         .version = datadir ? server_version(datadir) : 0,
                         .untuned = call->repeated || call->probing};
    const char *dumps = call->dump_directory;
    bool ok = true;

    if (call->repeated) {
        Error warning = {0};

        server_explain_untuned(wrap->is_old, &warning);
        error_print(&warning, "warning");
        error_clear(&warning);
    }
    if (needs.version == 0 ||
        (!wrap->is_old && (major_find(needs.version / 10000) == NULL || is_first_start(call)))) {
        call_real_arguments(call, wrap->bindir, command);
    } else if (wrap->is_old) {
        /* No stand-in is told pg_upgrade's -j, and each of its dumps gets a connection. */
        needs.locks = census_all_locks(datadir);
        ok = dumps == NULL || (control_read(&control, wrap->bindir, datadir, error) &&
                               control_save(&control, dumps, error));
    } else if ((ok = control_load(&control, dumps, error))) {
        needs.locks = server_restore_locks(census_all_locks(control.datadir), settings->jobs);
    }
    *tuned = command->count == 0 && !needs.untuned;
    if (ok && command->count == 0)
        free(server_start_arguments(call, wrap->bindir, &needs, command));
    control_free(&control);
    arena_free(&arena);
    return ok;
}

static void on_finished(Engine *engine, Database *database)
{
    container_of(engine, Host, engine)->finished = true;
    pool_stop(engine->pool);
}

static void on_failed(Engine *engine, const Error *error)
{
    error_copy(container_of(engine, Host, engine)->error, error);
}

/*
 * Without a wrapped old side the counters are read while the old server runs.  Its control file
 * then still shows the last shutdown, and its options file begins with the path of postgres.
 */
static bool record_counters(const char *datadir, const char *dump_directory, Error *error)
{
    Arena arena = {0};
    const char *path = path_join(&arena, datadir, "postmaster.opts");
    Control control = {0};
    Buf options = {0};
    bool ok = file_read(path, &options) || error_file(error, "read file", path);
    const char *end = strstr(buf_text(&options), "/postgres \"");

    ok = ok && (end != NULL ||
                error_set(error, "could not find the old server's program in \"%s\"", path));
    ok = ok &&
         control_read(&control, arena_strndup(&arena, options.data, (size_t)(end - options.data)),
                      datadir, error) &&
         control_save(&control, dump_directory, error);
    control_free(&control);
    buf_free(&options);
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
    bool ok = control_load(&control, call->dump_directory, error) &&
              (!first || control_check_counters(&control, error)) &&
              control_check_status(&control, new_datadir, first, error);

    control_free(&control);
    arena_free(&arena);
    return ok;
}

static bool begin(Engine *engine, const Call *call, Error *error)
{
    Database *database;
    Survey survey;

    if (call->type == CALL_DUMP) {
        engine_set_endpoint(engine, &engine->old_server, call);
        database = engine_add(engine, call->database, call->archive);
        dump_prepare(database, call);
        dump_start(database);
        return true;
    }

    /* The command line does not name the database, and the archive may not be ours to read. */
    if (!survey_load(&survey, arena_format(&engine->arena, "%s" SURVEY_SUFFIX, call->archive),
                     error))
        return false;
    engine_set_endpoint(engine, &engine->new_server, call);
    database = engine_add(engine, survey.database, call->archive);
    database->archived = database->surveyed = true;
    restore_start(database, call);
    return true;
}

bool wrapped_serve(const Wrap *wrap, const Call *call, const Major *major, const Settings *settings,
                   Error *error)
{
    bool is_dump = call->type == CALL_DUMP;
    char *path = mem_format("%s/%s", call->dump_directory, is_dump ? DUMP_LEASES : RESTORE_LEASES);
    Leases *leases = leases_open(path, settings->jobs, error);
    uv_loop_t loop;
    Report report;

    free(path);
    if (leases == NULL || !pool_open_loop(&loop, error)) {
        leases_close(leases);
        return false;
    }
    report_init(&report, settings);

    Host host = {.error = error,
                 .engine = {.loop = &loop,

                            .major = major,
                            .bindir = wrap->bindir,

                            .wrapped = true,
                            .report = &report,
                            .dumped = on_finished,
                            .restored = on_finished,
                            .failed = on_failed}};
    Engine *engine = &host.engine;
    engine_open(engine, leases);
    if (begin(engine, call, error))
        uv_run(&loop, UV_RUN_DEFAULT);
    engine_close_loop(engine);

    bool ok = host.finished;
    if (ok && !is_dump)
        ok = check_cluster(call, engine->databases.items[0], error);
    else if (ok && !control_is_saved(call->dump_directory))
        ok = record_counters(engine->old_datadir, call->dump_directory, error);
    engine_free(engine);
    report_free(&report);
    leases_close(leases);
    return ok;
}
