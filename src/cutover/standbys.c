#include "cutover/standbys.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/signals.h"

#define POLL_SECONDS 0.002
#define ASK_SECONDS 0.01

/* In time limits.  A standby replays, stops, syncs and starts after it has read the kit. */
#define PATIENCE_AFTERWARDS 10

enum {
    ROW_NAME,
    ROW_ADDRESS,
    ROW_LABEL,
    ROW_SLOT,
    ROW_SYNCHRONOUS,
    ROW_REPLAYS
};

/* A standby that has only just connected has not yet said how far it has replayed. */
static const char standbys_query[] =
    "SELECT application_name, host(client_addr), concat(application_name, ' at ' || host(client_addr)),"
    " slot_name, sync_priority > 0, replay_lsn IS NOT NULL OR write_lsn IS NULL"
    " FROM pg_stat_replication LEFT JOIN pg_replication_slots ON active_pid = pid"
    " WHERE state IN ('catchup', 'streaming') AND slot_type IS DISTINCT FROM 'logical' ORDER BY 1, 2";

/* The consumer of a logical slot may need the clients to be resumed first. */
static const char synchronous_query[] =
    "SELECT count(*) FROM pg_stat_replication LEFT JOIN pg_replication_slots ON active_pid = pid"
    " WHERE sync_state IN ('sync', 'quorum') AND slot_type IS DISTINCT FROM 'logical'";

static const Settings *settings_of(const Standbys *standbys)
{
    return standbys->service->settings;
}

static bool is_named(const StandbyTask *task, const char *name)
{
    return text_is(task->name, name) || (name[0] != '\0' && text_is(task->address, name));
}

static void add_task(Standbys *standbys, const Rows *rows, size_t row)
{
    Arena *arena = &standbys->arena;
    StandbyTask task = {.name = arena_strdup(arena, rows_text(rows, row, ROW_NAME)),
                        .address = arena_strdup(arena, rows_text(rows, row, ROW_ADDRESS)),
                        .label = arena_strdup(arena, rows_text(rows, row, ROW_LABEL)),
                        .slot = arena_strdup(arena, rows_text(rows, row, ROW_SLOT)),
                        .synchronous = text_is(rows_text(rows, row, ROW_SYNCHRONOUS), "t")};

    task.role = !text_is(rows_text(rows, row, ROW_REPLAYS), "t") ? STANDBY_IS_RECEIVER
                : settings_of(standbys)->standby_command != NULL ? STANDBY_IS_UPGRADED
                                                                 : STANDBY_IS_LEFT;
    vec_push(&standbys->tasks, task);
}

static bool keep(Standbys *standbys, const char *name, Error *error)
{
    size_t found = 0;
    Buf known = {0};

    vec_each (task, &standbys->tasks) {
        if (task->role == STANDBY_IS_RECEIVER)
            continue;
        buf_separate(&known, ", ");
        buf_add_text(&known, task->label);
        if (is_named(task, name)) {
            task->role = STANDBY_IS_KEPT;
            found++;
        }
    }
    if (found != 1) {
        error_set(error, "--keep-standby \"%s\" names %s", name,
                  found > 1 ? "more than one standby" : "no standby that is streaming");
        error_detail(error, "The streaming standbys are: %s.", known.length ? known.data : "none");
        error_hint(error,
                   "Give one standby's application_name or its address, and see that it streams.");
    }
    buf_free(&known);
    return found == 1;
}

bool standbys_find(Standbys *standbys, const Args *kept, Error *error)
{
    Rows rows = {0};
    bool ok = (kept->count == 0 && settings_of(standbys)->standby_command == NULL) ||
              cluster_query(standbys->service->old, "template1", standbys_query, &rows, error);

    standbys->tasks.count = 0;
    for (size_t i = 0; i < rows.count; i++)
        add_task(standbys, &rows, i);
    vec_each (name, kept)
        ok = ok && keep(standbys, *name, error);
    rows_free(&rows);
    return ok;
}

/* Debian names a cluster after its version, and that name is a standby's default one. */
static bool is_named_after_version(const StandbyTask *task)
{
    size_t digits = strspn(task->name, "0123456789.");

    return digits > 0 && task->name[digits] == '/';
}

/* A receiver of the old version refuses the new server, unless the ready command replaces it. */
bool standbys_will_confirm(const Standbys *standbys, const StandbyTask *task)
{
    return task->synchronous && !error_is_set(&task->failure) &&
           (task->role == STANDBY_IS_UPGRADED ||
            (task->role == STANDBY_IS_RECEIVER && settings_of(standbys)->ready_command != NULL));
}

bool standbys_suffice(const Standbys *standbys, const char *names, uint64_t needed, Error *error)
{
    uint64_t count = 0;

    vec_each (task, &standbys->tasks) {
        if (!standbys_will_confirm(standbys, task))
            continue;
        count++;
        if (is_named_after_version(task) && strchr(names, '*') == NULL) {
            error_set(error, "synchronous standby \"%s\" would get another name by its upgrade",
                      task->label);
            return error_hint(error, "Put an application_name into its primary_conninfo, and list "
                                     "that in synchronous_standby_names.");
        }
    }
    if (count >= needed)
        return true;
    error_set(error, "too few synchronous standbys would follow the new server");
    error_detail(error, "Commits wait for %" PRIu64 ", and %" PRIu64 " would be upgraded.", needed,
                 count);
    return error_hint(error, "Keep an asynchronous standby instead, or wait until the synchronous "
                             "ones are streaming.");
}

const char *standbys_list(const Standbys *standbys, StandbyRole role, Arena *arena)
{
    const char *list = NULL;

    vec_each (task, &standbys->tasks)
        if (task->role == role)
            list =
                arena_format(arena, "%s%s\"%s\"", list ? list : "", list ? ", " : "", task->label);
    return list;
}

static bool start_command(Standbys *standbys, StandbyTask *task, Error *error)
{
    Args environment = {0};

    task->output = arena_format(&standbys->arena, "%s/standby.%td.out",
                                standbys->service->private_directory, task - standbys->tasks.items);
    service_set_facts(standbys->service, &environment);
    process_set_variable(&environment, "PG_HOIST_STANDBY_NAME", task->name);
    process_set_variable(&environment, "PG_HOIST_STANDBY_HOST",
                         task->address[0] ? task->address : "localhost");

    bool ok = feed_start(&task->feed, settings_of(standbys)->standby_command, environment.items,
                         task->output, error);
    args_free(&environment);
    return ok;
}

static bool is_at_work(const StandbyTask *task)
{
    return task->role == STANDBY_IS_UPGRADED && task->feed.pid > 0 && !error_is_set(&task->failure);
}

/* What is waited for. */
typedef enum Goal {
    GOAL_TAKEN, /* a command has all the parts so far, and waits for more */
    GOAL_SENT,  /* it has had the end of its input */
    GOAL_ENDED,
} Goal;

/* One step for one command, without waiting.  Returns whether it has not reached the goal yet. */
static bool advance(Standbys *standbys, StandbyTask *task, Goal goal, bool *moved)
{
    uint64_t seconds =
        settings_of(standbys)->timeout * (goal == GOAL_ENDED ? PATIENCE_AFTERWARDS : 1);
    Feed *feed = &task->feed;
    double now = clock_now();

    if (!is_at_work(task))
        return false;
    if (feed_advance(feed, standbys->kit->fd, standbys->kit->size)) {
        task->last_progress = now;
        *moved = true;
    }

    bool has_all = feed->sent == standbys->kit->size;
    if (has_all && goal != GOAL_TAKEN)
        feed_close(feed);
    if (feed->pid == 0 && feed->status != 0)
        process_error(&task->failure, "the standby command", feed->status);
    else if (feed->pid == 0 && (goal == GOAL_TAKEN || !has_all))
        error_set(&task->failure, "the standby command has ended before it had read the kit");
    else if (feed->pid == 0 || (has_all && goal != GOAL_ENDED))
        return false;
    else if (now > task->last_progress + (double)seconds)
        error_set(&task->failure, "the standby command has made no progress within %" PRIu64 " s",
                  seconds);
    return is_at_work(task);
}

static bool advance_all(Standbys *standbys, Goal goal, bool only_synchronous, bool *moved)
{
    bool waiting = false;

    vec_each (task, &standbys->tasks)
        if (task->synchronous || !only_synchronous)
            waiting |= advance(standbys, task, goal, moved);
    return waiting;
}

static bool pursue(Standbys *standbys, Goal goal, bool only_synchronous, Error *error)
{
    vec_each (task, &standbys->tasks)
        task->last_progress = clock_now();
    for (bool moved = false; advance_all(standbys, goal, only_synchronous, &moved); moved = false) {
        if (!signals_check(error))
            return false;
        clock_sleep(moved ? 0 : POLL_SECONDS);
    }
    return true;
}

static void explain(const StandbyTask *task, Error *error)
{
    Buf output = {0};

    error_set(error, "%s", buf_text(&task->failure.message));
    if (task->output != NULL && file_read(task->output, &output) && output.length > 0)
        error_detail(error, "%.*s", SPAN_ARGS(span_without_newlines(buf_span(&output))));
    buf_free(&output);
}

static bool refuse_failed(Standbys *standbys, Error *error)
{
    vec_each (task, &standbys->tasks) {
        if (!error_is_set(&task->failure))
            continue;
        explain(task, error);
        error_prefix(error, arena_format(&standbys->arena,
                                         "standby \"%s\" cannot be upgraded: ", task->label));
        return error_hint(error, "Fix the cause, allow more time with --timeout, or leave that "
                                 "standby on the old version with --keep-standby.");
    }
    return true;
}

/* A command's warnings are the operator's business even if it succeeds. */
static void pass_on_output(const Standbys *standbys, const StandbyTask *task)
{
    Buf output = {0};

    (void)!file_read(task->output, &output);
    for (Span rest = span_without_newlines(buf_span(&output)), line;
         rest.length > 0 && span_split(&rest, '\n', &line);)
        if (standbys->verbose || span_after(line, "pg_hoist: warning: ").start != NULL ||
            span_after(line, "pg_hoist: hint: ").start != NULL ||
            span_after(line, " slot \"").start != NULL)
            log_line("standby \"%s\": %.*s", task->label, SPAN_ARGS(line));
    buf_free(&output);
}

bool standbys_send_ahead(Standbys *standbys, Error *error)
{
    bool is_check = standbys->kit->manifest.is_check;
    bool ok = true;

    vec_each (task, &standbys->tasks)
        if (!standbys->started && task->role == STANDBY_IS_UPGRADED)
            ok = ok && start_command(standbys, task, error);
    standbys->started = true;
    ok = ok && pursue(standbys, is_check ? GOAL_ENDED : GOAL_TAKEN, false, error) &&
         refuse_failed(standbys, error);
    vec_each (task, &standbys->tasks)
        if (ok && is_check && task->role == STANDBY_IS_UPGRADED)
            pass_on_output(standbys, task);
    return ok;
}

bool standbys_check_waiting(Standbys *standbys, Error *error)
{
    return pursue(standbys, GOAL_TAKEN, false, error) && refuse_failed(standbys, error);
}

/* Nothing is sent here, because the cutover may still go back. */
void standbys_notice_failures(Standbys *standbys)
{
    vec_each (task, &standbys->tasks) {
        if (!is_at_work(task))
            continue;
        (void)feed_advance(&task->feed, -1, 0);
        if (task->feed.pid == 0) {
            process_error(&task->failure, "the standby command", task->feed.status);
        } else if (!standbys->service->report->kit_written) {
            feed_close(&task->feed);
            error_set(&task->failure, "there is no standby kit");
        }
    }
}

void standbys_send_to_synchronous(Standbys *standbys)
{
    Error interruption = {0};

    (void)pursue(standbys, GOAL_SENT, true, &interruption);
    error_clear(&interruption);
}

/* A command ends when its standby streams, which may be just before it counts as synchronous. */
static bool may_suffice(const Standbys *standbys, uint64_t needed)
{
    uint64_t left = 0;

    vec_each (task, &standbys->tasks)
        left += standbys_will_confirm(standbys, task);
    return left >= needed;
}

void standbys_await_synchronous(Standbys *standbys, uint64_t needed)
{
    QuerySession session = {.deadline = clock_now() + (double)settings_of(standbys)->timeout};
    Error trouble = {0};
    Rows rows = {0};
    bool ok = query_open(&session, &standbys->service->endpoint, "template1", &trouble);
    bool moved;

    while (ok && clock_now() < session.deadline && may_suffice(standbys, needed) &&
           query_execute(&session, synchronous_query, &rows, &trouble) &&
           rows_number(&rows, 0, 0) < needed) {
        (void)advance_all(standbys, GOAL_ENDED, true, &moved);
        clock_sleep(ASK_SECONDS);
    }
    query_close(&session);
    error_clear(&trouble);
    rows_free(&rows);
}

/*
 * A standby with a default name may have another now, and is then known by its address alone.  From
 * 12 on, that name is its cluster_name.
 */
static bool match_followers(Standbys *standbys, const Rows *rows)
{
    bool *taken = mem_alloc(rows->count + 1, sizeof(bool));
    bool all = true;

    memset(taken, 0, rows->count * sizeof(bool));
    vec_each (task, &standbys->tasks)
        task->follows = false;
    for (int by_name = 1; by_name >= 0; by_name--) {
        vec_each (task, &standbys->tasks) {
            for (size_t i = 0; i < rows->count && !task->follows; i++)
                if (task->role == STANDBY_IS_UPGRADED && !taken[i] &&
                    text_is(rows_text(rows, i, ROW_REPLAYS), "t") &&
                    text_is(rows_text(rows, i, ROW_ADDRESS), task->address) &&
                    (by_name ? text_is(rows_text(rows, i, ROW_NAME), task->name)
                             : is_named_after_version(task) || text_is(task->name, "walreceiver")))
                    task->follows = taken[i] = true;
            all &= by_name || task->role != STANDBY_IS_UPGRADED || task->follows ||
                   error_is_set(&task->failure);
        }
    }
    free(taken);
    return all;
}

static void await_followers(Standbys *standbys, Error *trouble)
{
    double limit = clock_now() + (double)settings_of(standbys)->timeout;
    Rows rows = {0};

    while (query_one(&standbys->service->endpoint, "template1", standbys_query, &rows, trouble) &&
           !match_followers(standbys, &rows) && clock_now() < limit)
        clock_sleep(10 * ASK_SECONDS);
    rows_free(&rows);
}

static void record_failure(Standbys *standbys, StandbyTask *task, Health *health)
{
    Error failure = {0};

    if (!error_is_set(&task->failure))
        error_set(&task->failure,
                  task->feed.pid > 0
                      ? "the standby command is still running"
                      : "the standby command has succeeded, but the standby does not stream");
    task->follows = false;
    explain(task, &failure);
    error_prefix(&failure,
                 arena_format(&standbys->arena, "standby \"%s\" has failed: ", task->label));
    if (task->feed.pid > 0 && health->report->kit_written)
        error_hint(&failure,
                   "The command may still succeed. Touch nothing on that standby until process %d "
                   "has ended. Then \"pg_hoist status\" on the standby says what may be done.",
                   (int)task->feed.pid);
    else if (health->report->kit_written)
        error_hint(
            &failure,
            "Fix the cause, and run the standby command by hand for it, with the file \"%s\" "
            "on its standard input. That says so if the standby must be rebuilt.",
            settings_of(standbys)->standby_kit);
    else
        error_hint(&failure, "Rebuild the standby from the new server, with pg_basebackup.");
    health_record(health, "standbys", NULL, &failure);
}

void standbys_finish(Standbys *standbys, Health *health)
{
    Error trouble = {0};
    size_t following = 0;
    size_t failed = 0;

    if (standbys->started && pursue(standbys, GOAL_ENDED, false, &trouble))
        await_followers(standbys, &trouble);
    error_clear(&trouble);
    vec_each (task, &standbys->tasks) {
        if (task->role != STANDBY_IS_UPGRADED)
            continue;
        if (task->follows && !error_is_set(&task->failure)) {
            pass_on_output(standbys, task);
            following++;
        } else {
            record_failure(standbys, task, health);
            failed++;
        }
    }
    if (following > 0 && failed == 0)
        health_record(health, "standbys",
                      arena_format(&health->report->arena, "%zu %s the new server", following,
                                   following > 1 ? "standbys follow" : "standby follows"),
                      &trouble);
}

/* A repeated cutover must not find a standby still locked by this one's command. */
void standbys_close(Standbys *standbys)
{
    double limit = clock_now() + (double)settings_of(standbys)->timeout;

    vec_each (task, &standbys->tasks)
        feed_close(&task->feed);
    vec_each (task, &standbys->tasks) {
        for (; is_at_work(task) && clock_now() < limit; clock_sleep(ASK_SECONDS))
            (void)feed_advance(&task->feed, -1, 0);
        error_clear(&task->failure);
    }
    free(standbys->tasks.items);
    arena_free(&standbys->arena);
    *standbys = (Standbys){.service = standbys->service, .kit = standbys->kit};
}
