#include "replication/consumers.h"

#include "base/path.h"
#include "base/sql.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "io/capture.h"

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

bool consumers_read(Consumers *consumers, const Endpoint *old, Error *error)
{
    return major_has(major_of(consumers), FEATURE_SLOT_TRANSFER) ||
           !major_has(major_of(consumers), FEATURE_REPLICATION_SLOTS) ||
           query_one(old, "template1", slots_query, &consumers->slots, error);
}

/* Before 10 there is no hold, so the clients must have been paused. */
bool consumers_need_hold(const Consumers *consumers)
{
    return consumers->slots.count > 0 &&
           major_has(major_of(consumers), FEATURE_LOGICAL_REPLICATION);
}

bool consumers_check(Consumers *consumers, const Endpoint *old, Error *error)
{
    const Rows *slots = &consumers->slots;
    bool ok = consumers_read(consumers, old, error);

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

/* Trouble here only leaves the positions as they were last seen, for the proof to judge. */
void consumers_take_last_look(Consumers *consumers, ShutdownHold *hold, bool settled)
{
    Error trouble = {0};

    if (!consumers_need_hold(consumers))
        return;

    /* The sender of a consumer that does not answer would hold up the shutdown. */
    if (settled && !shutdown_hold_await_no_rows(hold, "SELECT" LOGICAL_SLOTS BEHIND))
        (void)!query_execute(&hold->witness,
                             "SELECT pg_terminate_backend(active_pid)" LOGICAL_SLOTS BEHIND, NULL,
                             &trouble);
    (void)!query_execute(&hold->witness, slots_query, &consumers->slots, &trouble);
    error_clear(&trouble);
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
    rows_free(&consumers->slots);
}
