#include "upgrade/early_dumps.h"

#include <inttypes.h>

#include "base/copy_text.h"
#include "base/sql.h"
#include "engine/dump.h"
#include "server/postmaster.h"

#define POLL_MS 10

static void on_row(Job *job, Span row)
{
    EarlyDumps *early = container_of(job, EarlyDumps, job);

    buf_add_span(&early->rows, row);
    buf_add_char(&early->rows, '\n');
}

static void on_listed(Job *job, Outcome outcome, const Error *error)
{
    EarlyDumps *early = container_of(job, EarlyDumps, job);
    Span rest = buf_span(&early->rows);
    DumpRequest guess;
    Span name;

    pool_remove(early->engine->pool, &early->source);
    request_default_dump(&guess, early->engine->major, early->choices);
    while (outcome == OUTCOME_OK && early->wanted && span_split(&rest, '\n', &name)) {
        Span number;
        uint64_t oid;

        if (span_split(&name, '\t', &number) && span_to_uint(number, UINT32_MAX, &oid))
            dump_start_early(
                early->found(early, copy_text_value(&early->engine->arena, name), (uint32_t)oid),
                &guess);
    }
    request_free_dump(&guess);
    buf_free(&early->rows);
}

static Demand demand(Source *source)
{
    const EarlyDumps *early = container_of(source, EarlyDumps, source);

    return early->wanted && !early->asked ? DEMAND_MUCH : DEMAND_NONE;
}

/*
 * pg_upgrade's checks must never be refused a connection.  They use as many as the pool does, and
 * a backend counts for a moment after its client has left.
 */
static Job *next(Source *source)
{
    EarlyDumps *early = container_of(source, EarlyDumps, source);

    early->asked = true;
    early->job = (Job){.activity = "survey",
                       .database = "template1",
                       .setup = pool_plain_session,
                       .row = on_row,
                       .done = on_listed};
    buf_format(
        &early->job.sql,
        "SET ROLE NONE; COPY (SELECT oid, datname FROM pg_database WHERE datallowconn AND " SQL_SETTING(
            "max_connections") " > %" PRIu64 " ORDER BY 1) TO STDOUT",
        4 * early->engine->settings->jobs);
    return &early->job;
}

static void poll_server(uv_timer_t *timer)
{
    EarlyDumps *early = timer->data;

    if (!postmaster_is_ready(early->datadir))
        return;
    uv_timer_stop(timer);
    early->source =
        (Source){.endpoint = &early->engine->old_server, .demand = demand, .next = next};
    pool_add(early->engine->pool, &early->source);
}

void early_dumps_open(EarlyDumps *early)
{
    uv_timer_init(early->engine->loop, &early->timer);
    early->timer.data = early;
}

void early_dumps_await_server(EarlyDumps *early)
{
    if (!early->wanted)
        uv_timer_start(&early->timer, poll_server, POLL_MS, POLL_MS);
    early->wanted = true;
}

void early_dumps_cancel(EarlyDumps *early)
{
    early->wanted = false;
    uv_timer_stop(&early->timer);
}

void early_dumps_close(EarlyDumps *early)
{
    uv_close((uv_handle_t *)&early->timer, NULL);
}
