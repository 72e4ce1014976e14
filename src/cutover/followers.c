#include "cutover/followers.h"

#include <inttypes.h>
#include <signal.h>

#include "base/clock.h"
#include "base/quote.h"
#include "base/signals.h"
#include "base/sql.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "cluster/postmaster.h"
#include "io/process.h"

#define POLL_SECONDS 0.02

enum {
    STANDBY_PROCESS,
    STANDBY_NAME,
    STANDBY_SLOT,
    STANDBY_BEHIND
};

/* Columns that some versions lack, or name differently, are read through JSON. */
#define FIELD(row, name) "row_to_json(" row ")->>'" name "'"
#define IS_LASTING "coalesce(" FIELD("s", "temporary") ", '') <> 'true'"
#define POSITION(text) "pg_lsn_in(textout(" text "))"

/* clang-format off */
#define STANDBYS_QUERY \
    "SELECT pid, concat(application_name, ' at ' || host(client_addr))," \
    " CASE WHEN " IS_LASTING " THEN slot_name END, coalesce(" \
    POSITION("coalesce(" FIELD("r", "flush_lsn") ", " FIELD("r", "flush_location") ")") " < '%s', true)" \
    " FROM pg_stat_replication r LEFT JOIN pg_replication_slots s ON active_pid = pid" \
    " WHERE state <> 'backup' AND slot_type IS DISTINCT FROM 'logical'"

#define OBSTACLES_QUERY \
    "SELECT concat('logical replication slot \"', slot_name, '\" has not caught up') FROM pg_replication_slots s" \
    " WHERE slot_type = 'logical' AND (active OR %s) AND " POSITION(FIELD("s", "confirmed_flush_lsn")) " < '%s'" \
    " UNION ALL SELECT concat('prepared transaction \"', gid, '\" has not ended') FROM pg_prepared_xacts"

static const char slots_query[] =
    "SELECT slot_name, restart_lsn IS NOT NULL, active FROM pg_replication_slots s"
    " WHERE slot_type = 'physical'"
    " AND " IS_LASTING " ORDER BY 1";
/* clang-format on */

void followers_explain(const Cluster *new, const char *options, Report *report)
{
    Arena arena = {0};
    Error warning = {0};

    if (datadir_setting(&arena, new->bindir, new->directory, options,
                        "synchronous_standby_names")) {
        error_set(&warning,
                  "commits on the new server will wait until a synchronous standby has been "
                  "upgraded and follows it");
        error_hint(&warning,
                   "Upgrade that standby at once, from the resume command if you like; or "
                   "empty synchronous_standby_names in the new cluster for that time.");
        report_warn(report, NULL, &warning);
    }
    error_clear(&warning);
    arena_free(&arena);
}

/* Otherwise pg_upgrade itself refuses a slot that has anything left to decode. */
static bool loses_slots(const Followers *followers)
{
    return !major_has(datadir_major(followers->old->datadir), FEATURE_SLOT_TRANSFER);
}

bool followers_check(const Followers *followers, const Endpoint *old, Error *error)
{
    Rows idle = {0};
    bool ok =
        !loses_slots(followers) ||
        query_one(
            old, "template1",
            "SELECT slot_name FROM pg_replication_slots WHERE slot_type = 'logical' AND NOT active",
            &idle, error);

    if (ok && idle.count > 0) {
        error_set(error, "logical replication slot \"%s\" has no consumer, so it cannot catch up",
                  rows_text(&idle, 0, 0));
        error_detail(error, "The changes that it holds would be lost with it.");
        ok = error_hint(error,
                        "Start its consumer, or drop the slot if nobody needs those changes.");
    }
    rows_free(&idle);
    return ok;
}

static void name_standby(const Followers *followers, const char *kind, const char *name)
{
    Error warning = {0};

    error_set(&warning, "%s \"%s\" has not received the old server's last checkpoint", kind, name);
    error_hint(&warning, "It cannot be upgraded from a kit. Rebuild it from the new server.");
    report_warn_for_later(followers->report, NULL, &warning);
    error_clear(&warning);
}

static bool is_behind(const Followers *followers, size_t row)
{
    return text_is(rows_text(&followers->standbys, row, STANDBY_BEHIND), "t");
}

static bool look(Followers *followers, const Endpoint *old, const char *position, Rows *obstacles,
                 bool *waiting, Error *error)
{
    Arena arena = {0};
    bool ok = query_one(old, "template1", arena_format(&arena, STANDBYS_QUERY, position),
                        &followers->standbys, error) &&
              query_one(old, "template1",
                        arena_format(&arena, OBSTACLES_QUERY,
                                     loses_slots(followers) ? "true" : "false", position),
                        obstacles, error);

    *waiting = obstacles->count > 0;
    for (size_t i = 0; i < followers->standbys.count; i++)
        *waiting |= is_behind(followers, i);
    arena_free(&arena);
    return ok;
}

/* Without a pause the server goes on writing, and its shutdown then sends the rest. */
bool followers_catch_up(Followers *followers, const Endpoint *old, Error *error)
{
    uint64_t seconds = followers->report->settings->timeout;
    double limit = clock_now() + (double)seconds;
    bool waiting = true;
    Rows position = {0};
    Rows obstacles = {0};
    bool ok = query_one(old, "template1",
                        major_has(datadir_major(followers->old->datadir), FEATURE_XACT_DIRECTORY)
                            ? "SELECT pg_current_wal_flush_lsn(), " SQL_NUMBER(
                                  "setting") " FROM pg_settings WHERE name = 'wal_sender_timeout'"
                            : "SELECT pg_current_xlog_location(), 0",
                        &position, error);

    while (ok &&
           (ok = look(followers, old, rows_text(&position, 0, 0), &obstacles, &waiting, error)) &&
           waiting && clock_now() < limit && (ok = signals_check(error)))
        clock_sleep(POLL_SECONDS);
    if (ok && obstacles.count > 0) {
        error_set(error, "%s within %" PRIu64 " s", rows_text(&obstacles, 0, 0), seconds);
        ok = error_hint(error, "See to that, or allow more time with --timeout.");
    }
    ok = ok && query_one(old, "template1", slots_query, &followers->slots, error);

    /* A sender that its own timeout ends would look like one that has done its work. */
    double timeout = (double)rows_number(&position, 0, 1) / 1000;
    followers->patience = timeout > 0 ? MIN_OF((double)seconds, timeout / 2) : (double)seconds;
    followers->next_look = clock_now() + 0.5;
    rows_free(&position);
    rows_free(&obstacles);
    return ok;
}

static bool has_written_checkpoint(const Cluster *old)
{
    Control control = {0};
    Error unreadable = {0};
    bool written =
        control_read(&control, old->bindir, old->datadir, &unreadable) && control.shut_down;

    error_clear(&unreadable);
    control_free(&control);
    return written;
}

/*
 * A sender ends by itself when its standby has flushed the last checkpoint.  One that was behind
 * has had its time already, and with a full socket would keep that checkpoint from beginning.
 */
void followers_watch_shutdown(void *context)
{
    Followers *followers = context;
    const char *datadir = followers->old->datadir;
    double now = clock_now();

    if (followers->standbys.count == 0 || now < followers->next_look)
        return;
    followers->next_look = now + 0.5;
    if (followers->stopped_at == 0 && has_written_checkpoint(followers->old))
        followers->stopped_at = now;

    bool overdue = followers->stopped_at > 0 && now >= followers->stopped_at + followers->patience;
    bool stopping = followers->stopped_at > 0 || postmaster_is_stopping(datadir);
    for (size_t i = 0; stopping && i < followers->standbys.count; i++) {
        uint32_t sender = (uint32_t)rows_number(&followers->standbys, i, STANDBY_PROCESS);

        /* It may take a second signal, because the first makes it send a farewell. */
        if ((overdue || is_behind(followers, i)) && process_works_in((int)sender, datadir) &&
            kill((int)sender, SIGTERM) == 0 &&
            map_get(&followers->ended, map_key(&sender)) == MAP_NONE) {
            *map_slot(&followers->ended, map_key(&sender)) = 1;
            name_standby(followers, "standby", rows_text(&followers->standbys, i, STANDBY_NAME));
        }
    }
}

static void create_slot(Followers *followers, const Endpoint *new, const char *name, bool reserve)
{
    Error warning = {0};
    Buf sql = {0};

    buf_add_text(&sql, "SELECT pg_create_physical_replication_slot(");
    quote_literal(&sql, span_of(name));
    buf_format(&sql, ", %s)", reserve ? "true" : "false");
    if (query_one(new, "template1", sql.data, NULL, &warning)) {
        args_add(&followers->kept, name);
    } else {
        error_prefix(&warning, "could not create a replication slot: ");
        error_hint(&warning, "Run this in the new cluster at once: %s;", sql.data);
        report_warn_for_later(followers->report, NULL, &warning);
    }
    error_clear(&warning);
    buf_free(&sql);
}

/* A slot begins at the last checkpoint, which so soon after the start is still the kit's. */
void followers_keep_wal(Followers *followers, const Endpoint *new)
{
    const Rows *slots = &followers->slots;
    bool has_kit = followers->report->settings->standby_kit != NULL;
    bool slotless = false;

    for (size_t i = 0; i < slots->count; i++) {
        bool used = text_is(rows_text(slots, i, 1), "t");

        create_slot(followers, new, rows_text(slots, i, 0), used);
        if (used && text_is(rows_text(slots, i, 2), "f"))
            name_standby(followers, "the standby of slot", rows_text(slots, i, 0));
    }
    for (size_t i = 0; i < followers->standbys.count; i++)
        slotless |= text_is_empty(rows_text(&followers->standbys, i, STANDBY_SLOT));
    if (has_kit && slotless && !args_contain(&followers->kept, FOLLOWERS_SHARED_SLOT))
        create_slot(followers, new, FOLLOWERS_SHARED_SLOT, true);
}

void followers_free(Followers *followers)
{
    rows_free(&followers->standbys);
    rows_free(&followers->slots);
    args_free(&followers->kept);
    map_free(&followers->ended);
}
