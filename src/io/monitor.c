#include "io/monitor.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/copy_text.h"

#define TICK_MS 200

/* A job is slow after this long.  It is then asked about, and the answer waited for, as often. */
#define SLOW_SECONDS 4.0

/* The backend's mark, and what it waits for.  pg_locks is costly, and read only for a lock. */
#define PROBE                                                                                      \
    "COPY (SELECT application_name, coalesce(CASE WHEN wait_event_type = 'Lock' THEN"              \
    " (SELECT format('%%s on %%s, blocked by process %%s', mode,"                                  \
    " CASE WHEN relation IS NULL THEN concat('a ', locktype)"                                      \
    " ELSE concat(relation::regclass) END,"                                                        \
    " array_to_string(pg_blocking_pids(a.pid), ', ')) FROM pg_locks l"                             \
    " WHERE l.pid = a.pid AND NOT granted LIMIT 1) ELSE wait_event END, '')"                       \
    " FROM pg_stat_activity a WHERE pid = %d OR %d = 0 AND datname = current_database()"           \
    " AND wait_event_type = 'Lock' AND application_name !~ '^pg_hoist( [0-9]+)?$' LIMIT 1) TO STDOUT"

struct Finding {
    double asked; /* by clock_now(); 0 if the slot's job has not been asked about */
    bool sent;
    Buf mark;
    Buf wait;
};

static void forget(struct Finding *finding)
{
    buf_free(&finding->mark);
    buf_free(&finding->wait);
}

static void end_probe(Monitor *monitor)
{
    if (monitor->probe != NULL)
        connection_close(monitor->probe);
    monitor->probe = NULL;
}

/* A failure only leaves the note without its cause. */
static void on_probe_done(void *context, Outcome outcome, const Error *error)
{
    Monitor *monitor = context;
    struct Finding *finding = &monitor->findings[monitor->probed_slot];
    int backend = pool_activity(monitor->pool, monitor->probed_slot).backend;

    if (outcome != OUTCOME_OK || finding->sent) {
        end_probe(monitor);
        return;
    }

    char *sql = mem_format(PROBE, backend, backend);
    connection_send_plain(monitor->probe, sql);
    finding->sent = true;
    buf_free(&finding->wait);
    free(sql);
}

static void on_probe_row(void *context, Span row)
{
    Monitor *monitor = context;
    struct Finding *finding = &monitor->findings[monitor->probed_slot];
    Span mark;

    forget(finding);
    if (span_split(&row, '\t', &mark) && row.start != NULL) {
        copy_text_decode(&finding->mark, mark);
        copy_text_decode(&finding->wait, row);
    }
}

/* One job at a time, and the one that was asked about longest ago. */
static void probe_slow_job(Monitor *monitor, double now)
{
    Activity chosen = {0};

    if (monitor->probe != NULL &&
        now < monitor->findings[monitor->probed_slot].asked + SLOW_SECONDS)
        return;
    end_probe(monitor);
    for (size_t slot = 0; slot < pool_slot_count(monitor->pool); slot++) {
        Activity activity = pool_activity(monitor->pool, slot);
        double asked = monitor->findings[slot].asked;

        if (activity.job != NULL && activity.job->database != NULL &&
            now >= MAX_OF(activity.started, asked) + SLOW_SECONDS &&
            (chosen.job == NULL || asked < monitor->findings[chosen.slot].asked))
            chosen = activity;
    }
    if (chosen.job == NULL)
        return;
    monitor->probed_slot = chosen.slot;
    monitor->findings[chosen.slot].asked = now;
    monitor->findings[chosen.slot].sent = false;
    monitor->probe =
        connection_open(monitor->timer.loop, chosen.job->source->endpoint, chosen.job->database,
                        (ConnectionEvents){.done = on_probe_done,
                                           .row = on_probe_row,

                                           .context = monitor});
}

static void add_note(Activity activity, const struct Finding *finding, double now, Args *notes)
{
    const Job *job = activity.job;
    Buf object = {0};
    Buf note = {0};

    if (job->describe != NULL)
        job->describe(job, finding->mark.data, &object);
    buf_format(&note, "%s in database \"%s\" has run for ", job->activity, job->database);
    clock_describe(now - activity.started, &note);
    if (object.length > 0)
        buf_format(&note, ", and is at %s", object.data);
    args_add(notes, note.data);
    if (finding->wait.length > 0)
        args_format(notes, "waiting for %s", finding->wait.data);
    buf_free(&object);
    buf_free(&note);
}

static void on_tick(uv_timer_t *timer)
{
    Monitor *monitor = timer->data;
    double now = clock_now();
    Args notes = {0};

    probe_slow_job(monitor, now);
    for (size_t slot = 0; slot < pool_slot_count(monitor->pool); slot++) {
        Activity activity = pool_activity(monitor->pool, slot);

        if (activity.job != NULL && monitor->findings[slot].asked > 0)
            add_note(activity, &monitor->findings[slot], now, &notes);
    }
    progress_show(&monitor->progress, &notes);
    args_free(&notes);
}

static void trace_job(Report *report, Activity activity)
{
    const Job *job = activity.job;
    char *lane = mem_format("connection %zu", activity.slot + 1);
    Buf object = {0};

    if (job->describe != NULL)
        job->describe(job, NULL, &object);
    trace_add(&report->trace, (TraceSpan){lane, job->activity, activity.started - report->started,
                                          report_now(report), job->database, object.data});
    buf_free(&object);
    free(lane);
}

/* The probe goes with its job, because the next may drop the database or stop the server. */
static void on_job_ended(void *context, Activity activity)
{
    Monitor *monitor = context;

    if (monitor->probed_slot == activity.slot)
        end_probe(monitor);
    forget(&monitor->findings[activity.slot]);
    monitor->findings[activity.slot].asked = 0;
    if (monitor->report->trace.path != NULL)
        trace_job(monitor->report, activity);
}

void monitor_open(Monitor *monitor, uv_loop_t *loop, Pool *pool, Report *report)
{
    *monitor = (Monitor){.pool = pool,
                         .report = report,
                         .findings = mem_alloc(pool_slot_count(pool), sizeof(struct Finding))};
    progress_init(&monitor->progress, report);
    pool_observe(pool, on_job_ended, monitor);
    uv_timer_init(loop, &monitor->timer);
    monitor->timer.data = monitor;
    uv_unref((uv_handle_t *)&monitor->timer);
    if (report->settings->progress != PROGRESS_OFF)
        uv_timer_start(&monitor->timer, on_tick, TICK_MS, TICK_MS);
}

void monitor_close(Monitor *monitor)
{
    pool_observe(monitor->pool, NULL, NULL);
    end_probe(monitor);
    progress_end(&monitor->progress);
    uv_close((uv_handle_t *)&monitor->timer, NULL);
    for (size_t slot = 0; slot < pool_slot_count(monitor->pool); slot++)
        forget(&monitor->findings[slot]);
    free(monitor->findings);
}
