#include "standby/standby_server.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/quote.h"
#include "server/postmaster.h"

#define POLL_SECONDS 0.01

bool standby_server_open(Service *service, Error *error)
{
    Rows rows = {0};

    if (!service_open(service, error))
        return false;

    bool ok =
        cluster_query(service->old, "template1", "SELECT pg_is_in_recovery()", &rows, error) ||
        error_hint(error, "--restart connects to the standby as a superuser, which -U names. "
                          "It needs hot_standby to be on.");
    if (ok && !text_is(rows_text(&rows, 0, 0), "t")) {
        error_set(error, "the server in \"%s\" is not a standby", service->old->datadir);
        ok = error_hint(error, "See that this command runs on the standby, with its directory.");
    }
    rows_free(&rows);
    return ok;
}

/* The settings of the old command line are in the new cluster's files. */
bool standby_server_note_options(Service *service, Error *error)
{
    buf_add_text(&service->options.old, postmaster_options(&service->arena, service->old->datadir));
    return start_options_keep_address(&service->options, service->old, service->new,
                                      service->report, error);
}

static bool await(Service *service, const char *sql, Error *error)
{
    double limit = clock_now() + (double)service->settings->timeout;
    QuerySession session = {0};
    Rows rows = {0};
    bool ok = query_open(&session, &service->endpoint, "template1", error);

    while (ok && (ok = query_execute(&session, sql, &rows, error)) &&
           !text_is(rows_text(&rows, 0, 0), "t") && (ok = clock_now() < limit))
        clock_sleep(POLL_SECONDS);
    query_close(&session);
    rows_free(&rows);
    return ok;
}

bool standby_server_await_replay(Service *service, const char *checkpoint, Error *error)
{
    Buf sql = {0};

    buf_add_text(&sql, "SELECT pg_last_wal_replay_lsn() > ");
    quote_literal(&sql, span_of(checkpoint));

    bool ok = await(service, sql.data, error);
    if (!ok && !error_is_set(error)) {
        error_set(error,
                  "the standby has not replayed the old primary's last checkpoint within %" PRIu64
                  " s",
                  service->settings->timeout);
        error_hint(error, "If its replay is delayed or paused, let it catch up, and run this "
                          "command again. If it has not received that checkpoint, rebuild it.");
    }
    buf_free(&sql);
    return ok;
}

/* The status is "streaming" even before the primary has accepted the request. */
bool standby_server_await_streaming(Service *service, Error *error)
{
    if (await(service,
              "SELECT count(*) > 0 FROM pg_stat_wal_receiver WHERE latest_end_lsn IS NOT NULL",
              error))
        return true;
    if (!error_is_set(error))
        error_set(error, "it has not streamed from the primary within %" PRIu64 " s",
                  service->settings->timeout);
    error_prefix(error, "the standby is upgraded and running, but ");
    return error_hint(error, "Read its log for the cause. Do not start the old server.");
}
