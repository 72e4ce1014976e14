#include "engine/engine.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/path.h"
#include "verify/survey.h"

#define MOST_DIFFERENCES_SHOWN 100

#define SAMPLE_MS 200

static void on_sample(uv_timer_t *timer)
{
    Engine *engine = container_of(timer, Engine, sampler);
    uint64_t *peak = &engine->report->rehearsal.backend_memory;

    *peak = MAX_OF(*peak, pool_largest_backend(engine->pool, &engine->new_server));
}

void engine_open(Engine *engine, uv_loop_t *loop, Leases *leases)
{
    engine->loop = loop;
    engine->pool = pool_create(loop, engine->settings->jobs, leases);
    monitor_open(&engine->monitor, loop, engine->pool, engine->report);
    uv_timer_init(loop, &engine->sampler);
    uv_unref((uv_handle_t *)&engine->sampler);
    if (engine->rehearses)
        uv_timer_start(&engine->sampler, on_sample, SAMPLE_MS, SAMPLE_MS);
}

Database *engine_add(Engine *engine, const char *name, uint32_t oid, const char *directory)
{
    Arena *arena = &engine->arena;
    Database *database = arena_alloc(arena, sizeof(*database));

    database->engine = engine;
    database->name = arena_strdup(arena, name);
    database->oid = oid;
    database->archive_path =
        arena_format(arena, "%s/dump/" ENGINE_FILE_PREFIX "%" PRIu32 ".custom", directory, oid);
    database->survey_path = arena_format(arena, "%s" SURVEY_SUFFIX, database->archive_path);
    database->log_path =
        arena_format(arena, "%s/log/" ENGINE_FILE_PREFIX "%" PRIu32 ".log", directory, oid);
    database->report = report_add_database(engine->report, name);
    vec_push(&engine->databases, database);
    return database;
}

static Endpoint kept_endpoint(Engine *engine, const Endpoint *given)
{
    return (Endpoint){.host = arena_strdup_or_null(&engine->arena, given->host),
                      .port = arena_strdup_or_null(&engine->arena, given->port),
                      .user = arena_strdup_or_null(&engine->arena, given->user),
                      .options = arena_strdup_or_null(&engine->arena, given->options)};
}

void engine_set_old_server(Engine *engine, const Endpoint *endpoint)
{
    engine->old_server = kept_endpoint(engine, endpoint);
}

void engine_set_new_server(Engine *engine, const Endpoint *endpoint)
{
    engine->new_server = kept_endpoint(engine, endpoint);

    /* pg_restore opens no connection once it has made a login trigger, so ours fire none. */
    if (major_has(engine->major, FEATURE_LOGIN_TRIGGERS))
        engine->new_server.options = arena_format(&engine->arena, "%s -c event_triggers=off",
                                                  endpoint->options ? endpoint->options : "");
}

/*
 * Every other restore waits for template1.  Dropping postgres forces a checkpoint before 18,
 * which is cheap only while nothing else has been written.
 */
uint64_t engine_priority(const Database *database, bool is_dump)
{
    uint64_t top = UINT64_MAX / 2;
    uint64_t rank = text_is(database->name, "template1")  ? top
                    : text_is(database->name, "postgres") ? top - 1
                                                          : MIN_OF(database->size, top - 2);

    return rank * 2 + is_dump;
}

void engine_client_arguments(Engine *engine, const char *program, const Endpoint *endpoint,
                             Args *out)
{
    const char *const options[][2] = {
        {"--host", endpoint->host}, {"--port", endpoint->port}, {"--username", endpoint->user}};

    args_add(out, path_join(&engine->arena, engine->bindir, program));
    for (size_t i = 0; i < lengthof(options); i++) {
        if (options[i][1] != NULL) {
            args_add(out, options[i][0]);
            args_add(out, options[i][1]);
        }
    }
}

void engine_environment(const Endpoint *endpoint, Args *out)
{
    process_set_variable(out, "PGOPTIONS", endpoint->options);
    if (endpoint->password != NULL)
        process_set_variable(out, "PGPASSWORD", endpoint->password);
}

void engine_stop(Engine *engine)
{
    if (engine->stopped)
        return;
    engine->stopped = true;
    pool_stop(engine->pool);
    vec_each (database, &engine->databases) {
        if ((*database)->dump != NULL)
            (*database)->dump->interrupt((*database)->dump);
        if ((*database)->restore != NULL)
            (*database)->restore->interrupt((*database)->restore);
    }
}

void engine_fail(Engine *engine, const Error *error)
{
    if (engine->stopped)
        return;

    /* Stopping closes the connection that the error may belong to. */
    error_copy(&engine->error, error);
    engine_stop(engine);
    if (engine->failed != NULL)
        engine->failed(engine);
}

void engine_leave_out(Database *database, const Error *error)
{
    database->incomplete = true;
    report_fail(database->engine->report, database->name, error);
}

void engine_warn_of(const Database *database, const Differences *differences)
{
    Report *report = database->engine->report;

    vec_each (difference, differences) {
        engine_log(database, "warning: %s", difference->error.message.data);
        if (report->differences++ < MOST_DIFFERENCES_SHOWN)
            report_warn(report, database->name, &difference->error);
    }
}

void engine_hint_verify(const Engine *engine, Error *error)
{
    error_hint(error,
               "Stock pg_upgrade does not make this check. Please report it. If you are sure that "
               "it does no harm, %s makes it a warning.",
               engine->mode == ENGINE_WRAPPED ? "PG_HOIST_VERIFY=warn, as --verify=warn would,"
                                              : "--verify=warn");
}

void engine_log(const Database *database, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *text = mem_vformat(format, arguments);
    va_end(arguments);

    char *line = mem_format("pg_hoist: %.*s\n", SPAN_ARGS(span_without_newlines(span_of(text))));
    file_append(database->log_path, span_of(line));
    free(line);
    free(text);
}

void engine_close(Engine *engine)
{
    engine_stop(engine);
    engine->report->peak_connections = pool_peak(engine->pool);
    pool_close(engine->pool);
    monitor_close(&engine->monitor);
    uv_close((uv_handle_t *)&engine->sampler, NULL);
}

bool engine_run(Engine *engine, Leases *leases, bool (*begin)(Engine *engine, Error *error),
                void (*end)(Engine *engine), Error *error)
{
    uv_loop_t loop;

    if (!pool_open_loop(&loop, error))
        return false;
    engine_open(engine, &loop, leases);

    bool begun = begin(engine, error);
    if (begun)
        uv_run(&loop, UV_RUN_DEFAULT);
    if (end != NULL)
        end(engine);
    engine_close(engine);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
    engine->loop = NULL;
    if (begun)
        error_copy(error, &engine->error);
    return !error_is_set(error);
}

void engine_free(Engine *engine)
{
    vec_each (each, &engine->databases) {
        Database *database = *each;

        if (database->dump != NULL)
            database->dump->release(database->dump);
        if (database->restore != NULL)
            database->restore->release(database->restore);
        archive_free(database->archive);
        buf_free(&database->values);
        buf_free(&database->files);
    }
    if (engine->pool != NULL)
        pool_free(engine->pool);
    free(engine->databases.items);
    digest_free_layout(&engine->digest_layout);
    error_clear(&engine->error);
    arena_free(&engine->arena);
}
