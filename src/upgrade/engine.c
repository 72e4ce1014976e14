#include "upgrade/engine.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "upgrade/dump.h"
#include "upgrade/restore.h"
#include "upgrade/survey.h"

#define MOST_DIFFERENCES_SHOWN 100

void engine_open(Engine *engine, Leases *leases)
{
    engine->pool = pool_create(engine->loop, engine->report->settings.jobs, leases);
    monitor_open(&engine->monitor, engine->loop, engine->pool, engine->report);
}

Database *engine_add(Engine *engine, const char *name, const char *archive_path)
{
    Arena *arena = &engine->arena;
    Database *database = arena_alloc(arena, sizeof(*database));
    const char *file = path_name(archive_path);

    database->engine = engine;
    database->name = arena_strdup(arena, name);
    database->archive_path = arena_strdup(arena, archive_path);
    database->survey_path = arena_format(arena, "%s" SURVEY_SUFFIX, archive_path);
    database->log_path = arena_format(arena, "%s/log/%.*s.log",
                                      path_directory(arena, path_directory(arena, archive_path)),
                                      (int)strcspn(file, "."), file);
    database->oid = (uint32_t)strtoul(file + strcspn(file, "0123456789"), NULL, 10);
    database->report = report_add_database(engine->report, name);
    vec_push(&engine->databases, database);
    return database;
}

static const char *kept(Engine *engine, const char *text)
{
    return text ? arena_strdup(&engine->arena, text) : NULL;
}

void engine_set_endpoint(Engine *engine, Endpoint *endpoint, const Call *call)
{
    const Endpoint *given = &call->endpoint;

    *endpoint = (Endpoint){.host = kept(engine, given->host),
                           .port = kept(engine, given->port),
                           .user = kept(engine, given->user),
                           .options = kept(engine, given->options)};

    /* pg_restore opens no connection once it has made a login trigger, so ours fire none. */
    if (call->type == CALL_RESTORE && engine->major->login_triggers)
        endpoint->options = arena_format(&engine->arena, "%s -c event_triggers=off",
                                         given->options ? given->options : "");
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
        dump_interrupt(*database);
        restore_interrupt(*database);
    }
}

void engine_fail(Engine *engine, const Error *error)
{
    if (engine->stopped)
        return;

    /* Stopping closes the connection that the error may belong to. */
    Error kept_error = {0};
    error_copy(&kept_error, error);
    engine_stop(engine);
    engine->failed(engine, &kept_error);
    error_clear(&kept_error);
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
               engine->wrapped ? "PG_HOIST_VERIFY=warn, as --verify=warn would," : "--verify=warn");
}

void engine_log(const Database *database, const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        return;

    char *line =
        mem_format("pg_hoist: %s%s", text, length > 0 && text[length - 1] == '\n' ? "" : "\n");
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
}

void engine_close_loop(Engine *engine)
{
    engine_close(engine);
    uv_run(engine->loop, UV_RUN_DEFAULT);
    uv_loop_close(engine->loop);
}

void engine_free(Engine *engine)
{
    vec_each (database, &engine->databases) {
        dump_free(*database);
        restore_free(*database);
        archive_free((*database)->archive);
        differences_free(&(*database)->doubts);
    }
    pool_free(engine->pool);
    free(engine->databases.items);
    arena_free(&engine->arena);
}
