#include "replication/shutdown_hold.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/quote.h"
#include "server/postmaster.h"

#define POLL_SECONDS 0.005

/*
 * Which of these exist depends on the version, so they cannot be options of the connection.  A WAL
 * sender before 14.2 takes only one statement at a time.
 */
static const char no_timeouts[] = "SELECT set_config(name, '0', false) FROM pg_settings"
                                  " WHERE name IN ('idle_session_timeout', 'transaction_timeout')";

/* The text is far longer than a FIFO holds, so the backend stays in write(). */
static bool hold_backend(ShutdownHold *hold, const Endpoint *old, const char *path, Error *error)
{
    Buf sql = {0};

    buf_add_text(&sql, "COPY (SELECT repeat('x', 4000000)) TO ");
    quote_literal(&sql, span_of(path));

    bool ok = query_open(&hold->holder, old, "template1", error) &&
              query_send(&hold->holder, sql.data, error);
    struct pollfd events[] = {{.fd = hold->fifo, .events = POLLIN},
                              {.fd = query_socket(&hold->holder), .events = POLLIN}};
    buf_free(&sql);
    if (!ok || (poll(events, lengthof(events), (int)MIN_OF(hold->seconds, 3600) * 1000) > 0 &&
                events[1].revents == 0))
        return ok;
    error_set(error, "the old server did not open \"%s\"", path);
    if (events[1].revents != 0)
        (void)!query_finish(&hold->holder, NULL, error);
    return false;
}

bool shutdown_hold_begin(ShutdownHold *hold, const Endpoint *old, Error *error)
{
    char *path = mem_format("%s/pg_hoist.fifo", hold->fifo_directory);
    Endpoint replication = *old;

    replication.conninfo = "replication=database";
    replication.options = QUERY_AS_SUPERUSER " -c search_path= -c statement_timeout=0";
    unlink(path);
    hold->holding = mkfifo(path, 0600) == 0 &&
                    (hold->fifo = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) >= 0;

    bool ok = (hold->holding || error_file(error, "create FIFO", path)) &&
              query_connect(&hold->witness, &replication, "template1", error) &&
              query_execute(&hold->witness, no_timeouts, NULL, error) &&
              hold_backend(hold, old, path, error);
    unlink(path);
    free(path);
    if (ok)
        return true;
    shutdown_hold_release(hold);
    error_prefix(error, "could not watch replication during the shutdown: ");
    return error_hint(
        error,
        "The old server must have one WAL sender and one connection free, and be allowed to write in the new data directory.");
}

bool shutdown_hold_is_due(const ShutdownHold *hold)
{
    return hold->holding && postmaster_is_stopping(hold->old->datadir);
}

bool shutdown_hold_pause(const ShutdownHold *hold)
{
    if (clock_now() >= hold->limit)
        return false;
    clock_sleep(POLL_SECONDS);
    return true;
}

bool shutdown_hold_await_no_rows(ShutdownHold *hold, const char *sql)
{
    Error trouble = {0};
    Rows rows = {0};
    bool ok;

    do
        ok = query_execute(&hold->witness, sql, &rows, &trouble);
    while (ok && rows.count > 0 && shutdown_hold_pause(hold));
    ok = ok && rows.count == 0;
    error_clear(&trouble);
    rows_free(&rows);
    return ok;
}

/* The WAL writer has gone, and an asynchronous commit is not sent before it is flushed. */
static bool flush_wal(ShutdownHold *hold)
{
    Error trouble = {0};
    Rows unflushed = {0};
    bool ok = query_execute(&hold->witness,
                            "SELECT WHERE pg_current_wal_insert_lsn() > pg_current_wal_flush_lsn()",
                            &unflushed, &trouble) &&
              (unflushed.count == 0 || query_execute(&hold->witness, "CHECKPOINT", NULL, &trouble));

    error_clear(&trouble);
    rows_free(&unflushed);
    return ok;
}

/* It must precede the flush, so that the flushed WAL has the commits of all that it covers. */
static bool read_horizon(ShutdownHold *hold)
{
    Error trouble = {0};
    Rows oldest = {0};
    bool ok = query_execute(&hold->witness, "SELECT txid_snapshot_xmin(txid_current_snapshot())",
                            &oldest, &trouble);

    if (ok)
        hold->horizon = rows_number(&oldest, 0, 0);
    error_clear(&trouble);
    rows_free(&oldest);
    return ok;
}

/* The checkpoint may take long, and must not use up the time of those who are to catch up. */
bool shutdown_hold_settle(ShutdownHold *hold)
{
    char *clients = mem_format("SELECT FROM pg_stat_activity WHERE datid IS NOT NULL"
                               " AND backend_type <> 'walsender' AND pid <> %d",
                               query_backend(&hold->holder));

    hold->limit = clock_now() + (double)hold->seconds;

    bool settled =
        shutdown_hold_await_no_rows(hold, clients) && read_horizon(hold) && flush_wal(hold);
    hold->limit = clock_now() + (double)hold->seconds;
    free(clients);
    return settled;
}

void shutdown_hold_release(ShutdownHold *hold)
{
    query_close(&hold->witness);
    query_close(&hold->holder);
    if (hold->holding)
        close(hold->fifo);
    hold->holding = false;
}
