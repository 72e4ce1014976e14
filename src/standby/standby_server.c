#include "standby/standby_server.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/quote.h"
#include "cluster/control.h"
#include "server/postmaster.h"

#define POLL_SECONDS 0.01

static const char state_query[] =
    "SELECT pg_is_in_recovery(), (SELECT min(application_name) FROM pg_stat_replication"
    " LEFT JOIN pg_replication_slots ON active_pid = pid"
    " WHERE replay_lsn IS NOT NULL AND slot_type IS DISTINCT FROM 'logical'),"
    " CASE WHEN pg_is_in_recovery() THEN pg_is_wal_replay_paused() END,"
    " (SELECT setting::int8 / 1000 FROM pg_settings WHERE name = 'recovery_min_apply_delay')";

static bool judge(const Service *service, const Rows *state, bool ahead, Error *error)
{
    if (!text_is(rows_text(state, 0, 0), "t")) {
        error_set(error, "the server in \"%s\" is not a standby", service->old->datadir);
        return error_hint(error, "See that this command runs on the standby, with its directory.");
    }

    /* The primary does not see those, and nothing would keep the WAL that they need. */
    if (!text_is_empty(rows_text(state, 0, 1))) {
        error_set(error, "standby \"%s\" follows this one, and would be left behind",
                  rows_text(state, 0, 1));
        return error_hint(
            error, "Let it follow the primary during the cutover, which then upgrades it too.");
    }
    if (ahead && (text_is(rows_text(state, 0, 2), "t") ||
                  rows_number(state, 0, 3) >= service->settings->timeout)) {
        error_set(error, "the standby's replay is paused or delayed");
        return error_hint(error, "Let it replay without delay during the cutover.");
    }
    return true;
}

bool standby_server_open(Service *service, bool ahead, Error *error)
{
    Rows state = {0};
    bool ok =
        service_open(service, error) &&
        (cluster_query(service->old, "template1", state_query, &state, error) ||
         error_hint(error, "--restart connects to the standby as a superuser, which -U names. "
                           "It needs hot_standby to be on.")) &&
        judge(service, &state, ahead, error);

    rows_free(&state);
    return ok;
}

bool standby_server_flush(Service *service, Error *error)
{
    return query_one(&service->endpoint, "template1", "CHECKPOINT", NULL, error);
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

/* A failover manager may have promoted it while the primary was down. */
static bool is_still_waiting(Service *service, const char *checkpoint, Error *error)
{
    Rows rows = {0};
    bool ok = query_one(&service->endpoint, "template1",
                        "SELECT pg_is_in_recovery(), pg_last_wal_replay_lsn()", &rows, error);

    if (ok && !text_is(rows_text(&rows, 0, 0), "t")) {
        error_set(error, "the standby has been promoted");
        ok = error_hint(
            error,
            "It may have commits of its own. See that the clients write to only one server.");
    } else if (ok &&
               control_parse_position(rows_text(&rows, 0, 1)) >
                   control_parse_position(checkpoint) + (uint64_t)2 * CONTROL_CHECKPOINT_BYTES) {
        error_set(error, "the standby has replayed more than the old primary's last checkpoint");
        ok = error_hint(error, "See that the kit is of the latest upgrade.");
    }
    rows_free(&rows);
    return ok;
}

bool standby_server_await_replay(Service *service, const char *checkpoint, Error *error)
{
    Buf sql = {0};

    buf_add_text(&sql, "SELECT NOT pg_is_in_recovery() OR pg_last_wal_replay_lsn() > ");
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
    return ok && is_still_waiting(service, checkpoint, error);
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
