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

static bool run(const Maintenance *maintenance, uint64_t lock_ms, const Args *queries, Rows *rows,
                Error *error)
{
    Endpoint endpoint = *maintenance->endpoint;
    Arena arena = {0};
    Args all = {0};

    lock_ms = MIN_OF(MAX_OF(lock_ms, SHORT_WAIT_MS), INT32_MAX);
    endpoint.options = arena_format(
        &arena,
        "%s -c synchronous_commit=local -c default_transaction_read_only=off -c role=none"
        " -c lock_timeout=%" PRIu64 "%s",
        endpoint.options ? endpoint.options : "", lock_ms,
        major_has(maintenance->major, FEATURE_LOGIN_TRIGGERS) ? " -c event_triggers=off" : "");
    args_add(&all, "RESET lock_timeout");
    args_add_all(&all, queries->items);

    bool ok =
        query_run(&endpoint, maintenance->database, (const char *const *)all.items, rows, error);
    args_free(&all);
    arena_free(&arena);
    return ok;
}

bool maintenance_ask(const Maintenance *maintenance, const char *sql, Rows *rows, Error *error)
{
    Args queries = {0};

    args_add(&queries, sql);

    bool ok = run(maintenance, maintenance->lock_seconds * 1000, &queries, rows, error);
    args_free(&queries);
    return ok;
}

/* Before each command its number is selected, so the last result tells which one has failed. */
static void list_queries(const Args *commands, size_t first, size_t end, Args *queries)
{
    args_add(queries, "RESET search_path");
    for (size_t i = first; i < end; i++) {
        char *number = mem_format("SELECT %zu", i);

        args_add_all(queries, (char *[]){number, commands->items[i], NULL});
        free(number);
    }
}

static void note(Args *causes, size_t end, const char *cause)
{
    while (causes->count < end)
        args_add(causes, cause);
}

/* The server's message, without the words that lead up to it and the lines that follow it. */
static char *cause_of(const Error *error)
{
    Span message = span_after(buf_span(&error->message), "ERROR:  ");
    const char *text = message.start ? message.start : buf_text(&error->message);

    return mem_strndup(text, strcspn(text, "\n"));
}

size_t maintenance_run(const Maintenance *maintenance, const Args *commands, Args *causes)
{
    size_t failures = 0;

    args_free(causes);
    while (causes->count < commands->count) {
        size_t end = MIN_OF(commands->count, causes->count + COMMANDS_PER_CONNECTION);
        uint64_t lock_ms = failures < PATIENT_FAILURES ? maintenance->lock_seconds * 1000 : 0;
        Args queries = {0};
        Rows last = {0};
        Error error = {0};

        list_queries(commands, causes->count, end, &queries);
        if (signals_check(&error) && run(maintenance, lock_ms, &queries, &last, &error)) {
            note(causes, end, "");
        } else {
            char *cause = cause_of(&error);

            /* Without a number, it is the connection that has failed. */
            note(causes, rows_number(&last, 0, 0), "");
            end = last.count > 0 ? causes->count + 1 : commands->count;
            failures += end - causes->count;
            note(causes, end, cause);
            free(cause);
        }
        error_clear(&error);
        rows_free(&last);
        args_free(&queries);
    }
    return failures;
}
