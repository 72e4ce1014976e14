#include "cutover/followers.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/signals.h"
#include "base/sql.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "io/process.h"
#include "server/postmaster.h"

#define POLL_SECONDS 0.02

enum {
    STANDBY_PROCESS,
    STANDBY_NAME,
    STANDBY_SLOT,
    STANDBY_BEHIND
};

#define POSITION(text) "pg_lsn_in(textout(" text "))"

/* clang-format off */
#define STANDBYS_QUERY \
    "SELECT pid, concat(application_name, ' at ' || host(client_addr))," \
    " CASE WHEN " SQL_SLOT_IS_LASTING("s") " THEN slot_name END, coalesce(" \
    POSITION("coalesce(" SQL_FIELD("r", "flush_lsn") ", " SQL_FIELD("r", "flush_location") ")") " < '%s', true)" \
    " FROM pg_stat_replication r LEFT JOIN pg_replication_slots s ON active_pid = pid" \
    " WHERE state <> 'backup' AND slot_type IS DISTINCT FROM 'logical'"

#define OBSTACLES_QUERY \
    "SELECT concat('logical replication slot \"', slot_name, '\" has not caught up') FROM pg_replication_slots s" \
    " WHERE slot_type = 'logical' AND (active OR %s) AND " SQL_SLOT_IS_LASTING("s") " AND " POSITION(SQL_FIELD("s", "confirmed_flush_lsn")) " < '%s'" \
    " UNION ALL SELECT concat('prepared transaction \"', gid, '\" has not ended') FROM pg_prepared_xacts"

#define SENDER_TIMEOUT " " SQL_NUMBER("setting") " FROM pg_settings WHERE name = 'wal_sender_timeout'"

static const char slots_query[] =
    "SELECT slot_name, restart_lsn IS NOT NULL, active FROM pg_replication_slots s"
    " WHERE slot_type = 'physical'"
    " AND " SQL_SLOT_IS_LASTING("s") " ORDER BY 1";
/* clang-format on */

/* The consumer of a logical slot connects again by itself, and a standby must be upgraded first. */
static const char synchronous_query[] =
    "SELECT EXISTS (SELECT 1 FROM pg_db_role_setting, unnest(setconfig) item"
    " WHERE item ~* '^synchronous_commit=(?!off|local|false|no|0)'),"
    " bool_and(slot_type IS NOT DISTINCT FROM 'logical'), count(CASE WHEN slot_type = 'logical' THEN 1 END) FROM pg_stat_replication"
    " LEFT JOIN pg_replication_slots ON active_pid = pid WHERE sync_state IN ('sync', 'quorum')";

static const char *setting_of(Arena *arena, const Cluster *cluster, const char *name)
{
    return datadir_setting(arena, cluster->bindir, cluster->directory, cluster->options, name);
}

static bool refuse_synchronous(const char *names, Error *error)
{
    error_set(error, "commits on the new server would wait for a synchronous standby");
    error_detail(error,
                 "It has synchronous_standby_names = '%s', and a standby cannot follow it until "
                 "that has been upgraded too.",
                 names);
    error_hint(
        error,
        "Give a --standby-command, which upgrades and starts the standby. The outage then lasts until it follows.");
    return error_hint(error,
                      "Or empty synchronous_standby_names in the new cluster's "
                      "postgresql.auto.conf, and set it again once a standby follows. Until then, "
                      "commits are only on the primary.");
}

static void remind_of_synchronous(const Followers *followers, Arena *arena)
{
    const char *names = setting_of(arena, followers->old, "synchronous_standby_names");
    Error warning = {0};

    if (names == NULL)
        return;
    error_set(&warning, "the new server has no synchronous standby, and the old one had '%s'",
              names);
    error_hint(&warning, "Once a standby follows it, set synchronous_standby_names again.");
    report_warn_for_later(followers->report, NULL, &warning);
    error_clear(&warning);
}

/* The list may begin with "FIRST 2 (", "ANY 2 (" or "2 (". */
static uint64_t count_synchronous(const char *names)
{
    const char *start = names + strspn(names, " \t");
    char *end;

    start += strncasecmp(start, "first", 5) == 0 ? 5 : strncasecmp(start, "any", 3) == 0 ? 3 : 0;

    uint64_t count = strtoul(start, &end, 10);
    return count > 0 && end[strspn(end, " \t")] == '(' ? count : 1;
}

bool followers_check_synchronous(Followers *followers, const Cluster *new, Error *error)
{
    const Settings *settings = followers->report->settings;
    Arena arena = {0};
    Rows rows = {0};
    const char *names = setting_of(&arena, new, "synchronous_standby_names");
    const char *level = names ? setting_of(&arena, new, "synchronous_commit") : NULL;
    bool ok = names == NULL ||
              cluster_query(followers->old, "template1", synchronous_query, &rows, error);

    followers->synchronous = ok && names != NULL &&
                             (text_is(rows_text(&rows, 0, 0), "t") ||
                              !(text_is(level, "off") || text_is(level, "local")));
    if (followers->synchronous && !text_is(rows_text(&rows, 0, 1), "t")) {
        uint64_t count = count_synchronous(names);

        followers->needed = count - MIN_OF(count, rows_number(&rows, 0, 2));
        if (settings->standby_command != NULL)
            ok = standbys_suffice(followers->tasks, names, followers->needed, error);
        else if (settings->ready_command == NULL)
            ok = refuse_synchronous(names, error);
    }
    if (names == NULL)
        remind_of_synchronous(followers, &arena);
    else if (ok && followers->synchronous && settings->standby_command == NULL)
        log_line("the outage will last until a synchronous standby follows the new server");
    rows_free(&rows);
    arena_free(&arena);
    return ok;
}

/* Otherwise pg_upgrade itself refuses a slot that has anything left to decode. */
static bool loses_slots(const Followers *followers)
{
    return !major_has(datadir_major(followers->old->datadir), FEATURE_SLOT_TRANSFER);
}

void followers_warn_left_behind(const Followers *followers, const char *kind, const char *name)
{
    Error warning = {0};

    error_set(&warning, "%s \"%s\" has not received the old server's last checkpoint", kind, name);
    error_hint(&warning, "It cannot be upgraded from a kit. Rebuild it from the new server.");
    report_warn_for_later(followers->report, NULL, &warning);
    error_clear(&warning);
}

static bool is_behind(const Rows *standbys, size_t row)
{
    return text_is(rows_text(standbys, row, STANDBY_BEHIND), "t");
}

static uint32_t sender_of(const Rows *standbys, size_t row)
{
    return (uint32_t)rows_number(standbys, row, STANDBY_PROCESS);
}

static bool has_ended(const Followers *followers, uint32_t sender)
{
    return map_get(&followers->ended, map_key(&sender)) != MAP_NONE;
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
        *waiting |= is_behind(&followers->standbys, i);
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
                            ? "SELECT pg_current_wal_flush_lsn()," SENDER_TIMEOUT
                            : "SELECT pg_current_xlog_location()," SENDER_TIMEOUT,
                        &position, error);

    while (ok &&
           (ok = look(followers, old, rows_text(&position, 0, 0), &obstacles, &waiting, error)) &&
           waiting && clock_now() < limit && (ok = signals_check(error)))
        clock_sleep(POLL_SECONDS);
    if (ok && obstacles.count > 0) {
        error_set(error, "%s within %" PRIu64 " s", rows_text(&obstacles, 0, 0), seconds);
        ok = error_hint(
            error,
            "Let the consumer catch up or the transaction end, or allow more time with --timeout.");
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

/* One that has disconnected is not waited for, since a server that shuts down lets nobody in. */
static bool is_kept_behind(const Followers *followers, const Rows *standbys)
{
    for (size_t i = 0; i < standbys->count; i++)
        vec_each (task, &followers->tasks->tasks)
            if (task->role == STANDBY_IS_KEPT && is_behind(standbys, i) &&
                text_is(rows_text(standbys, i, STANDBY_NAME), task->label))
                return true;
    return false;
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
 * A sender is told to finish only after the last checkpoint is in the control file.  So one that
 * has gone before that has lost its standby.  The file must be read after the sender is missed.
 */
void followers_notice_lost(Followers *followers)
{
    const char *datadir = followers->old->datadir;

    if (followers->needed == 0)
        return;
    for (size_t i = 0; followers->stopped_at == 0 && i < followers->standbys.count; i++) {
        uint32_t sender = sender_of(&followers->standbys, i);

        /* The processes of a server in a container cannot be seen at all. */
        if (has_ended(followers, sender) || process_works_in((int)sender, datadir) ||
            !process_works_in(postmaster_process(datadir), datadir))
            continue;
        if (has_written_checkpoint(followers->old))
            followers->stopped_at = clock_now();
        else
            *map_slot(&followers->ended, map_key(&sender)) = 1;
    }
}

/*
 * A sender ends by itself when its standby has flushed the last checkpoint.  One that was behind
 * has had its time already, and with a full socket would keep that checkpoint from beginning.
 * If the cutover is bound to go back, no standby needs that checkpoint.
 */
void followers_watch_shutdown(Followers *followers)
{
    const char *datadir = followers->old->datadir;
    double now = clock_now();

    followers_notice_lost(followers);
    if (followers->standbys.count == 0 || now < followers->next_look)
        return;
    followers->next_look = now + 0.5;
    if (followers->stopped_at == 0 && has_written_checkpoint(followers->old))
        followers->stopped_at = now;

    bool overdue = followers->stopped_at > 0 && now >= followers->stopped_at + followers->patience;
    bool goes_back = is_kept_behind(followers, &followers->last_look);
    bool stopping = followers->stopped_at > 0 || postmaster_is_stopping(datadir);
    for (size_t i = 0; stopping && i < followers->standbys.count; i++) {
        uint32_t sender = sender_of(&followers->standbys, i);

        /* It may take a second signal, because the first makes it send a farewell. */
        if ((overdue || goes_back || is_behind(&followers->standbys, i)) &&
            process_works_in((int)sender, datadir) && kill((int)sender, SIGTERM) == 0 &&
            !has_ended(followers, sender)) {
            *map_slot(&followers->ended, map_key(&sender)) = 1;
            if (!goes_back)
                followers_warn_left_behind(followers, "standby",
                                           rows_text(&followers->standbys, i, STANDBY_NAME));
        }
    }
}

/*
 * A standby is known by its name and address, since one that connects again gets another sender.
 * Several may share both, and then none counts unless all of them have everything.
 */
static bool has_everything(const Followers *followers, const Rows *standbys,
                           const StandbyTask *task)
{
    size_t expected = 0;
    size_t complete = 0;

    vec_each (twin, &followers->tasks->tasks)
        expected += text_is(twin->label, task->label);
    for (size_t i = 0; i < standbys->count; i++) {
        if (!text_is(rows_text(standbys, i, STANDBY_NAME), task->label))
            continue;
        if (is_behind(standbys, i) || has_ended(followers, sender_of(standbys, i)))
            return false;
        complete++;
    }
    return complete >= expected;
}

static bool check_kept(const Followers *followers, const Rows *standbys, Error *error)
{
    vec_each (task, &followers->tasks->tasks) {
        if (task->role != STANDBY_IS_KEPT || has_everything(followers, standbys, task))
            continue;
        error_set(error,
                  "standby \"%s\" is to be the way back, but may lack commits of the old server",
                  task->label);
        return error_detail(error, "It has disconnected, or has not caught up in time.");
    }
    return true;
}

bool followers_need_hold(const Followers *followers)
{
    vec_each (task, &followers->tasks->tasks)
        if (task->role == STANDBY_IS_KEPT)
            return true;
    return false;
}

void followers_take_last_look(Followers *followers, ShutdownHold *hold)
{
    Error trouble = {0};
    Rows position = {0};

    if (followers_need_hold(followers) &&
        query_execute(&hold->witness, "SELECT pg_current_wal_flush_lsn()", &position, &trouble)) {
        char *sql = mem_format(STANDBYS_QUERY, rows_text(&position, 0, 0));

        do
            followers->has_last_look =
                query_execute(&hold->witness, sql, &followers->last_look, &trouble);
        while (followers->has_last_look && is_kept_behind(followers, &followers->last_look) &&
               shutdown_hold_pause(hold));
        free(sql);
    }
    error_clear(&trouble);
    rows_free(&position);
}

/* The look covers the transactions before the horizon, so the server must have begun no other. */
static bool check_no_later_commit(const Followers *followers, const ShutdownHold *hold,
                                  Error *error)
{
    Control control = {0};
    bool ok = control_read(&control, followers->old->bindir, followers->old->datadir, error);

    if (ok && control_counters(&control).next_xid != hold->horizon) {
        error_set(error, "could not see whether the kept standbys have every commit");
        error_detail(error,
                     "A transaction was still prepared, or wrote, after the last client had gone.");
        ok = error_hint(error, "Use fast mode in the stop command, leave no transaction prepared, "
                               "and let no replication connection write.");
    }
    control_free(&control);
    return ok;
}

bool followers_prove_kept(const Followers *followers, const ShutdownHold *hold, Error *error)
{
    if (!followers_need_hold(followers))
        return true;
    if (followers->has_last_look)
        return check_kept(followers, &followers->last_look, error) &&
               check_no_later_commit(followers, hold, error);
    error_set(error, "could not see whether the kept standbys have every commit");
    error_detail(error, "The old server could not be asked after its last client had gone.");
    return error_hint(error, "Use fast mode in the stop command. If sessions take long to end, "
                             "allow more time with --timeout.");
}

bool followers_check_essential(const Followers *followers, Error *error)
{
    uint64_t synchronous = 0;

    if (!followers->has_last_look && !check_kept(followers, &followers->standbys, error))
        return false;
    vec_each (task, &followers->tasks->tasks)
        synchronous += standbys_will_confirm(followers->tasks, task) &&
                       has_everything(followers, &followers->standbys, task);
    return followers->report->settings->standby_command == NULL ||
           synchronous >= followers->needed ||
           error_set(
               error,
               "a synchronous standby could not follow the new server, whose commits would wait for it");
}

static bool needs_wal(const Followers *followers, size_t row)
{
    const char *label = rows_text(&followers->standbys, row, STANDBY_NAME);
    bool known = false;

    vec_each (task, &followers->tasks->tasks) {
        if (!text_is(task->label, label))
            continue;
        if (task->role == STANDBY_IS_LEFT || (task->role == STANDBY_IS_UPGRADED && !task->follows))
            return true;
        known = true;
    }
    return !known;
}

bool followers_need_shared_slot(const Followers *followers)
{
    for (size_t i = 0; i < followers->standbys.count; i++)
        if (needs_wal(followers, i) &&
            text_is_empty(rows_text(&followers->standbys, i, STANDBY_SLOT)))
            return true;
    return false;
}

bool followers_need_kit(const Followers *followers)
{
    vec_each (task, &followers->tasks->tasks)
        if (task->role == STANDBY_IS_UPGRADED && !task->follows)
            return true;
    for (size_t i = 0; i < followers->standbys.count; i++)
        if (needs_wal(followers, i))
            return true;
    return false;
}

void followers_free(Followers *followers)
{
    rows_free(&followers->standbys);
    rows_free(&followers->slots);
    rows_free(&followers->last_look);
    map_free(&followers->ended);
}
