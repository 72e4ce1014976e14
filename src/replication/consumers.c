#include "replication/consumers.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "base/quote.h"
#include "base/sql.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "io/capture.h"
#include "server/postmaster.h"

#define POLL_SECONDS 0.005

/* A consumer that has caught up leaves only a few records before the last checkpoint. */
#define MOST_RECORDS "100000"

enum {
    SLOT_NAME,
    SLOT_POSITION,
    SLOT_IS_ACTIVE,
};

#define LOGICAL_SLOTS                                                                              \
    " FROM pg_replication_slots s WHERE slot_type = 'logical' AND " SQL_SLOT_IS_LASTING("s")
#define BEHIND " AND active AND confirmed_flush_lsn < pg_current_wal_flush_lsn()"

static const char slots_query[] =
    "SELECT slot_name, " SQL_FIELD("s", "confirmed_flush_lsn") ", active" LOGICAL_SLOTS;

static Major major_of(const Consumers *consumers)
{
    return datadir_major(consumers->old->datadir);
}

static bool read_slots(Consumers *consumers, const Endpoint *old, Error *error)
{
    return major_has(major_of(consumers), FEATURE_SLOT_TRANSFER) ||
           !major_has(major_of(consumers), FEATURE_REPLICATION_SLOTS) ||
           query_one(old, "template1", slots_query, &consumers->slots, error);
}

/* The text is far longer than a FIFO holds, so the backend stays in write(). */
static bool hold_backend(Consumers *consumers, const Endpoint *old, const char *path, Error *error)
{
    Buf sql = {0};

    buf_add_text(&sql, "COPY (SELECT repeat('x', 4000000)) TO ");
    quote_literal(&sql, span_of(path));

    bool ok = query_open(&consumers->holder, old, "template1", error) &&
              query_send(&consumers->holder, sql.data, error);
    struct pollfd events[] = {{.fd = consumers->fifo, .events = POLLIN},
                              {.fd = query_socket(&consumers->holder), .events = POLLIN}};
    buf_free(&sql);
    if (!ok || (poll(events, lengthof(events), (int)MIN_OF(consumers->seconds, 3600) * 1000) > 0 &&
                events[1].revents == 0))
        return ok;
    error_set(error, "the old server did not open \"%s\"", path);
    if (events[1].revents != 0)
        (void)!query_finish(&consumers->holder, NULL, error);
    return false;
}

static bool hold_shutdown(Consumers *consumers, const Endpoint *old, Error *error)
{
    char *path = mem_format("%s/pg_hoist.fifo", consumers->fifo_directory);
    Endpoint replication = *old;

    replication.conninfo = "replication=database";
    replication.options = QUERY_AS_SUPERUSER " -c search_path= -c statement_timeout=0";
    unlink(path);
    consumers->holding = mkfifo(path, 0600) == 0 &&
                         (consumers->fifo = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) >= 0;

    bool ok = (consumers->holding || error_file(error, "create FIFO", path)) &&
              query_connect(&consumers->witness, &replication, "template1", error) &&
              hold_backend(consumers, old, path, error);
    unlink(path);
    free(path);
    if (ok)
        return true;
    consumers_end_watch(consumers);
    error_prefix(error, "could not watch the consumers of the logical replication slots: ");
    return error_hint(error, "The old server must have one WAL sender and one connection free.");
}

/* Before 10 a replication connection takes no SQL, so the clients must have been paused. */
bool consumers_begin_watch(Consumers *consumers, const Endpoint *old, Error *error)
{
    return read_slots(consumers, old, error) &&
           (consumers->slots.count == 0 ||
            !major_has(major_of(consumers), FEATURE_LOGICAL_REPLICATION) ||
            hold_shutdown(consumers, old, error));
}

bool consumers_check(Consumers *consumers, const Endpoint *old, Error *error)
{
    const Rows *slots = &consumers->slots;
    bool ok = consumers_begin_watch(consumers, old, error);

    consumers_end_watch(consumers);
    for (size_t i = 0; ok && i < slots->count; i++) {
        if (text_is(rows_text(slots, i, SLOT_IS_ACTIVE), "t"))
            continue;
        error_set(error, "logical replication slot \"%s\" has no consumer, so it cannot catch up",
                  rows_text(slots, i, SLOT_NAME));
        error_detail(error, "The changes that it holds would be lost in the upgrade.");
        ok = error_hint(error,
                        "Start its consumer, or drop the slot if nobody needs those changes.");
    }
    return ok;
}

/* False if the query fails, or still has rows at the time limit. */
static bool await_no_rows(Consumers *consumers, const char *sql, double limit, Error *error)
{
    Rows rows = {0};
    bool ok;

    while ((ok = query_execute(&consumers->witness, sql, &rows, error)) && rows.count > 0 &&
           clock_now() < limit)
        clock_sleep(POLL_SECONDS);
    ok = ok && rows.count == 0;
    rows_free(&rows);
    return ok;
}

/* The WAL writer has gone, and an asynchronous commit is not sent before it is flushed. */
static bool flush_wal(Consumers *consumers, Error *error)
{
    Rows unflushed = {0};
    bool ok =
        query_execute(&consumers->witness,
                      "SELECT WHERE pg_current_wal_insert_lsn() > pg_current_wal_flush_lsn()",
                      &unflushed, error) &&
        (unflushed.count == 0 || query_execute(&consumers->witness, "CHECKPOINT", NULL, error));

    rows_free(&unflushed);
    return ok;
}

/* Trouble here only leaves the positions as they were last seen, for the proof to judge. */
void consumers_watch(Consumers *consumers)
{
    if (!consumers->holding || !postmaster_is_stopping(consumers->old->datadir))
        return;

    double limit = clock_now() + (double)consumers->seconds;
    char *clients = mem_format("SELECT FROM pg_stat_activity WHERE datid IS NOT NULL"
                               " AND backend_type <> 'walsender' AND pid <> %d",
                               query_backend(&consumers->holder));
    Error trouble = {0};
    bool quiet =
        await_no_rows(consumers, clients, limit, &trouble) && flush_wal(consumers, &trouble);

    /* The sender of a consumer that does not answer would hold up the shutdown. */
    if (quiet && !await_no_rows(consumers, "SELECT" LOGICAL_SLOTS BEHIND, limit, &trouble))
        (void)!query_execute(&consumers->witness,
                             "SELECT pg_terminate_backend(active_pid)" LOGICAL_SLOTS BEHIND, NULL,
                             &trouble);
    (void)!query_execute(&consumers->witness, slots_query, &consumers->slots, &trouble);
    consumers_end_watch(consumers);
    error_clear(&trouble);
    free(clients);
}

void consumers_end_watch(Consumers *consumers)
{
    query_close(&consumers->witness);
    query_close(&consumers->holder);
    if (consumers->holding)
        close(consumers->fifo);
    consumers->holding = false;
}

/* A message may hold any text, but it is a change itself, so the reading ends before that text. */
static bool is_quiet(Span records, uint64_t last_checkpoint)
{
    Span line;

    while (span_split(&records, '\n', &line)) {
        if (span_contains(line, "rmgr: LogicalMessage") || span_contains(line, "desc: COMMIT") ||
            span_contains(line, "desc: PREPARE") || span_contains(line, "desc: ABORT_PREPARED"))
            return false;
        if (span_contains(line, "desc: CHECKPOINT_SHUTDOWN") &&
            control_parse_position(span_after(line, ", lsn: ").start) == last_checkpoint)
            return true;
    }
    return false;
}

/* pg_waldump fails at the end of the WAL, so it is judged by having shown the last checkpoint. */
static bool has_no_change_after(const Consumers *consumers, const char *position, Control *control)
{
    const Cluster *old = consumers->old;
    Arena *arena = &control->arena;
    bool renamed = major_has(major_of(consumers), FEATURE_XACT_DIRECTORY);
    Error end_of_wal = {0};
    Buf records = {0};

    (void)!capture_program(
        (char *[]){path_join(arena, old->bindir, renamed ? "pg_waldump" : "pg_xlogdump"), "-p",
                   datadir_of_wal(arena, old->datadir), "-t",
                   (char *)control_value(control, CONTROL_TIMELINE, arena), "-s", (char *)position,
                   "-n", MOST_RECORDS, NULL},
        NULL, &records, &end_of_wal);

    bool quiet = is_quiet(buf_span(&records), control_position(control, CONTROL_CHECKPOINT));
    error_clear(&end_of_wal);
    buf_free(&records);
    return quiet;
}

bool consumers_prove(const Consumers *consumers, Error *error)
{
    const Rows *slots = &consumers->slots;
    Control control = {0};
    bool ok = slots->count == 0 ||
              control_read(&control, consumers->old->bindir, consumers->old->datadir, error);

    for (size_t i = 0; ok && i < slots->count; i++) {
        if (has_no_change_after(consumers, rows_text(slots, i, SLOT_POSITION), &control))
            continue;
        error_set(error,
                  "the consumer of logical replication slot \"%s\" has not received everything",
                  rows_text(slots, i, SLOT_NAME));
        error_detail(error,
                     "It has confirmed the WAL up to %s. The old server stopped at %s, and the new "
                     "cluster could not send the changes in between.",
                     rows_text(slots, i, SLOT_POSITION),
                     control_value(&control, CONTROL_CHECKPOINT, &control.arena));
        ok = error_hint(error, "See that the consumer stays connected until the old server has "
                               "stopped. If it is slow, allow more time with --timeout.");
    }
    control_free(&control);
    return ok;
}

bool consumers_were_watched(const Consumers *consumers, const char *slot)
{
    for (size_t i = 0; i < consumers->slots.count; i++)
        if (text_is(rows_text(&consumers->slots, i, SLOT_NAME), slot))
            return true;
    return false;
}

void consumers_free(Consumers *consumers)
{
    consumers_end_watch(consumers);
    rows_free(&consumers->slots);
}
