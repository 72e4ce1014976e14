#include "cutover/maintenance.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/signals.h"

/* A backend never shrinks its caches. */
#define COMMANDS_PER_CONNECTION 1000

/* A client that has locked a thousand tables must not cost the full wait for each. */
#define PATIENT_FAILURES 10
#define SHORT_WAIT_MS 50

static Endpoint endpoint_of(const Maintenance *maintenance, bool patient, Arena *arena)
{
    Endpoint endpoint = *maintenance->endpoint;
    uint64_t lock_ms = patient ? MIN_OF(maintenance->lock_seconds * 1000, INT32_MAX) : 0;

    endpoint.options = arena_format(
        arena, "%s " QUERY_WITHOUT_WAITING " -c lock_timeout=%" PRIu64 "%s",
        endpoint.options ? endpoint.options : "", MAX_OF(lock_ms, SHORT_WAIT_MS),
        major_has(maintenance->major, FEATURE_LOGIN_TRIGGERS) ? " -c event_triggers=off" : "");
    return endpoint;
}

bool maintenance_ask(const Maintenance *maintenance, const char *sql, Rows *rows, Error *error)
{
    Arena arena = {0};
    Endpoint endpoint = endpoint_of(maintenance, true, &arena);
    bool ok = query_one(&endpoint, maintenance->database, sql, rows, error);

    arena_free(&arena);
    return ok;
}

/* Gives the commands up to "end" the server's message, without its level and its further lines. */
static size_t note_failures(const Error *error, size_t end, Args *causes)
{
    Span message = span_after(buf_span(&error->message), "ERROR:  ");
    const char *text = message.start ? message.start : buf_text(&error->message);
    char *cause = mem_strndup(text, strcspn(text, "\n"));
    size_t count = end - causes->count;

    while (causes->count < end)
        args_add(causes, cause);
    free(cause);
    return count;
}

/* A failure ends the connection, since it may be the connection that has failed. */
static size_t run_some(const Maintenance *maintenance, bool patient, const Args *commands,
                       Args *causes)
{
    size_t end = MIN_OF(commands->count, causes->count + COMMANDS_PER_CONNECTION);
    size_t failures = 0;
    Arena arena = {0};
    Endpoint endpoint = endpoint_of(maintenance, patient, &arena);
    QuerySession session = {0};
    Error error = {0};

    if (!signals_check(&error) || !query_open(&session, &endpoint, maintenance->database, &error) ||
        !query_execute(&session, "RESET search_path", NULL, &error))
        failures = note_failures(&error, commands->count, causes);
    while (failures == 0 && causes->count < end) {
        if (signals_check(&error) &&
            query_execute(&session, commands->items[causes->count], NULL, &error))
            args_add(causes, "");
        else
            failures = note_failures(&error, causes->count + 1, causes);
    }
    query_close(&session);
    error_clear(&error);
    arena_free(&arena);
    return failures;
}

size_t maintenance_run(const Maintenance *maintenance, const Args *commands, Args *causes)
{
    size_t failures = 0;

    args_free(causes);
    while (causes->count < commands->count)
        failures += run_some(maintenance, failures < PATIENT_FAILURES, commands, causes);
    return failures;
}
