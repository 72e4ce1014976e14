#include "io/pool.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "io/lease.h"
#include "io/process.h"

/*
 * A backend never shrinks its caches, and some costs grow with them: each commit and, before 18,
 * each invalidation walks one.  A connection is renewed after this weight of work.
 */
#define RENEWAL_WEIGHT 150000

#define LEASE_POLL_MS 100

/* After a refusal, one more connection is tried after a pause that doubles between these. */
#define SHORTEST_PAUSE_SECONDS 0.02
#define LONGEST_PAUSE_SECONDS 30.0

/*
 * A backend counts against the server's limits until it has exited, which is after its client has
 * left.  So even the only connection may be refused for a while.  libpq gives no SQLSTATE for a
 * refusal, so every kind is given this long to pass.
 */
#define PATIENCE_SECONDS 3.0

/* libuv's default, and a bound on the address space that the threads' stacks take. */
#define FEWEST_THREADS 4
#define MOST_THREADS 128

typedef enum Phase {
    PHASE_CONNECT,
    PHASE_SETUP,
    PHASE_WORK,
    PHASE_STARVED, /* between two queries of a job */
} Phase;

typedef struct Slot {
    Pool *pool;
    Source *source; /* NULL while free */
    Job *job;       /* NULL while idle */
    double started;
    Phase phase;
    Connection *connection;
    char *database;
    const char *setup;
    uint64_t weight;
} Slot;

/* What is known of a server that has refused a connection.  Times are by clock_now(). */
typedef struct Limit {
    const Endpoint *endpoint;
    size_t admitted;
    double retry_at; /* from when one more than that may be tried */
    double pause;
    double shut_since; /* when it first refused the only connection; 0 once it has admitted one */
    bool reported;
} Limit;

struct Pool {
    uv_loop_t *loop;
    uv_timer_t timer;
    Leases *leases;
    VEC(Source *) sources; /* by priority */
    Slot *slots;
    size_t slot_count;
    size_t budget;
    size_t used;
    size_t peak;
    VEC(Job *) bounced; /* jobs whose connection was refused */
    VEC(Limit) limits;
    double retry_at;   /* the earliest of the limits that held a job back in this dispatch, or 0 */
    uint64_t removals; /* of sources */
    bool stopped;
    void (*ended)(void *context, Activity activity);
    void *observer;
};

static void disconnect(Slot *slot)
{
    if (slot->connection != NULL)
        connection_close(slot->connection);
    free(slot->database);
    slot->connection = NULL;
    slot->database = NULL;
    slot->setup = NULL;
    slot->phase = PHASE_CONNECT;
    slot->weight = 0;
}

static void release(Slot *slot)
{
    disconnect(slot);
    slot->source->slots--;
    slot->source = NULL;
    slot->pool->used--;
}

static void retire(Job *job, Outcome outcome, const Error *error)
{
    job->source->running--;
    buf_free(&job->sql);
    if (job->supply != NULL)
        job->supply->release(job->supply);
    job->done(job, outcome, error);
}

static void end_job(Slot *slot, Outcome outcome, const Error *error)
{
    Pool *pool = slot->pool;
    Job *job = slot->job;

    /* Settings for the next OIDs survive a rollback, so an error spoils the connection. */
    bool sound = outcome == OUTCOME_OK ||
                 (outcome == OUTCOME_FAILED && job->survives_errors && slot->phase == PHASE_WORK);

    if (pool->ended != NULL)
        pool->ended(pool->observer, pool_activity(pool, (size_t)(slot - pool->slots)));
    slot->weight += job->weight;
    if (!sound || job->disconnect || slot->weight >= RENEWAL_WEIGHT)
        disconnect(slot);
    slot->job = NULL;
    pool_wake(pool);
    retire(job, outcome, error);
}

/* After one of a job's queries has succeeded. */
static void proceed(Slot *slot)
{
    Job *job = slot->job;
    Span parameter = {0};
    Error error = {0};
    Supplied supplied = SUPPLY_END;

    buf_truncate(&job->sql, 0);
    if (job->supply != NULL && job->supply->next_query != NULL)
        supplied = job->supply->next_query(job->supply, &job->sql, &parameter, &error);
    slot->phase = supplied == SUPPLY_WAIT ? PHASE_STARVED : PHASE_WORK;
    if (supplied == SUPPLY_MORE && parameter.start != NULL)
        connection_send_bytes(slot->connection, job->sql.data, parameter);
    else if (supplied == SUPPLY_MORE)
        connection_send(slot->connection, job->sql.data);
    else if (supplied != SUPPLY_WAIT)
        end_job(slot, supplied == SUPPLY_END ? OUTCOME_OK : OUTCOME_FAILED, &error);
    error_clear(&error);
}

const char pool_plain_session[] = "";

static void advance(Slot *slot)
{
    const Job *job = slot->job;

    slot->phase = job->setup != NULL && job->setup != slot->setup ? PHASE_SETUP : PHASE_WORK;
    slot->setup = job->setup;
    if (slot->phase == PHASE_SETUP && job->setup == pool_plain_session)
        connection_send_plain(slot->connection, "");
    else
        connection_send(slot->connection,
                        slot->phase == PHASE_SETUP ? job->setup : buf_text(&job->sql));
}

static Limit *find_limit(const Pool *pool, const Endpoint *endpoint)
{
    vec_each (limit, &pool->limits)
        if (limit->endpoint == endpoint)
            return limit;
    return NULL;
}

/* The slots that hold a connection to the server, or are making one, or whose child may. */
static size_t count_connections(const Pool *pool, const Endpoint *endpoint)
{
    size_t count = 0;

    for (const Slot *slot = pool->slots; slot < pool->slots + pool->slot_count; slot++)
        count +=
            (slot->connection != NULL || slot->job != NULL) && slot->source->endpoint == endpoint;
    return count;
}

/* libpq first names the socket, which may be a private one that means nothing to the operator. */
static Span cause_of_refusal(const Error *error)
{
    const char *text = buf_text(&error->message);
    const char *after = strstr(text, " failed: ");

    text = after ? after + strlen(" failed: ") : text;
    return (Span){text, strcspn(text, "\n")};
}

/* Puts the job back to wait for a connection.  False if there is no hope of one. */
static bool bounce(Slot *slot, const Error *error)
{
    Pool *pool = slot->pool;
    const Endpoint *endpoint = slot->source->endpoint;
    size_t others = count_connections(pool, endpoint) - 1;
    double now = clock_now();

    if (find_limit(pool, endpoint) == NULL)
        vec_push(&pool->limits, (Limit){.endpoint = endpoint});

    Limit *limit = find_limit(pool, endpoint);
    if (others == 0 && limit->shut_since == 0) {
        limit->shut_since = now;
        limit->pause = 0;
    }
    if (others == 0 && now >= limit->shut_since + PATIENCE_SECONDS)
        return false;
    limit->admitted = others;
    limit->pause = MIN_OF(MAX_OF(limit->pause * 2, SHORTEST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS);
    limit->retry_at = now + limit->pause;
    if (others == 0)
        limit->retry_at = MIN_OF(limit->retry_at, limit->shut_since + PATIENCE_SECONDS);
    if (others > 0 && !limit->reported)
        log_line("warning: going on with %zu connections, because one more was refused: %.*s",
                 others, SPAN_ARGS(cause_of_refusal(error)));
    limit->reported |= others > 0;
    vec_push(&pool->bounced, slot->job);
    slot->job = NULL;
    release(slot);
    pool_wake(pool);
    return true;
}

/* A server that has admitted more than before may admit yet another. */
static void note_admission(Slot *slot)
{
    Pool *pool = slot->pool;
    Limit *limit = find_limit(pool, slot->source->endpoint);

    if (limit == NULL)
        return;
    limit->shut_since = 0;
    if (count_connections(pool, limit->endpoint) > limit->admitted) {
        limit->admitted++;
        limit->retry_at = 0;
        pool_wake(pool);
    }
}

static bool server_has_room(Pool *pool, const Endpoint *endpoint)
{
    const Limit *limit = find_limit(pool, endpoint);

    if (limit == NULL)
        return true;

    size_t count = count_connections(pool, endpoint);
    if (count != limit->admitted)
        return count < limit->admitted;
    if (clock_now() >= limit->retry_at)
        return true;
    if (pool->retry_at == 0 || limit->retry_at < pool->retry_at)
        pool->retry_at = limit->retry_at;
    return false;
}

static void on_done(void *context, Outcome outcome, const Error *error)
{
    Slot *slot = context;

    if (outcome == OUTCOME_UNCONNECTED && bounce(slot, error))
        return;
    if (outcome == OUTCOME_OK && slot->phase == PHASE_CONNECT)
        note_admission(slot);
    if (outcome != OUTCOME_OK)
        end_job(slot, outcome, error);
    else if (slot->phase == PHASE_WORK)
        proceed(slot);
    else
        advance(slot);
}

static Supplied on_copy_data(void *context, Span *bytes, Error *error)
{
    Supply *supply = ((Slot *)context)->job->supply;

    if (supply != NULL && supply->copy_data != NULL)
        return supply->copy_data(supply, bytes, error);
    error_set(error, "no data belongs to this statement");
    return SUPPLY_FAILED;
}

static bool on_copied(void *context, uint64_t rows, Error *error)
{
    Supply *supply = ((Slot *)context)->job->supply;

    return supply->copied == NULL || supply->copied(supply, rows, error);
}

static void on_row(void *context, Span line)
{
    const Slot *slot = context;

    if (slot->job->row != NULL)
        slot->job->row(slot->job, line);
}

static void on_mark(void *context, const char *mark, double time)
{
    const Slot *slot = context;

    if (slot->job->mark != NULL)
        slot->job->mark(slot->job, mark, time);
}

static void on_notice(void *context, const char *message)
{
    const Slot *slot = context;

    if (slot->source->notice != NULL)
        slot->source->notice(slot->source, message);
}

static void run(Slot *slot, Job *job)
{
    slot->job = job;
    slot->started = clock_now();
    if (job->start != NULL || !text_is(job->database, slot->database))
        disconnect(slot);
    if (job->start != NULL) {
        job->start(job);
    } else if (slot->connection != NULL) {
        advance(slot);
    } else {
        slot->phase = PHASE_CONNECT;
        slot->database = mem_strdup(job->database);
        slot->connection = connection_open(
            slot->pool->loop, slot->source->endpoint, job->database,
            (ConnectionEvents){on_done, on_row, on_mark, on_notice, on_copy_data, on_copied, slot});
    }
}

static void run_next(Slot *slot)
{
    Source *source = slot->source;
    Job *job = source->next(source);

    job->source = source;
    source->running++;
    run(slot, job);
}

/*
 * The source's own idle slot if it has one, else perhaps a free one or another source's.  On a
 * server without room, a job can only take the place of a connection that is idle.
 */
static Slot *find_slot(Pool *pool, Source *source, bool may_add)
{
    bool room = server_has_room(pool, source->endpoint);
    Slot *vacant = NULL;
    Slot *idle = NULL;

    for (Slot *slot = pool->slots; slot < pool->slots + pool->slot_count; slot++) {
        if (slot->source == NULL) {
            vacant = slot;
            continue;
        }
        if (slot->job != NULL ||
            (!room && (slot->connection == NULL || slot->source->endpoint != source->endpoint)))
            continue;
        if (slot->source == source)
            return slot;
        if (idle == NULL || slot->source->priority < idle->source->priority)
            idle = slot;
    }
    if (!may_add)
        return NULL;
    if (!room || pool->used >= pool->budget ||
        (pool->leases != NULL && pool->used > 0 && !leases_acquire(pool->leases, pool->used + 1))) {
        if (idle == NULL)
            return NULL;
        release(idle);
        vacant = idle;
    }
    if (vacant != NULL) {
        vacant->source = source;
        source->slots++;
        pool->used++;
        pool->peak = MAX_OF(pool->peak, pool->used);
    }
    return vacant;
}

static bool has_spare_slot(const Pool *pool)
{
    for (const Slot *slot = pool->slots; slot < pool->slots + pool->slot_count; slot++)
        if (slot->source != NULL && slot->job == NULL)
            return true;
    return pool->used < pool->budget;
}

/* Between jobs, slots go back to processes that have none. */
static void settle_leases(Pool *pool)
{
    for (Slot *slot = pool->slots; slot < pool->slots + pool->slot_count; slot++)
        if (slot->source != NULL && slot->job == NULL && pool->used > 1 &&
            leases_wanted_elsewhere(pool->leases))
            release(slot);
    leases_keep(pool->leases, MAX_OF(pool->used, 1));
}

static void run_bounced(Pool *pool)
{
    size_t kept = 0;

    /* These are all queries, and no query ends inside run(). */
    vec_each (job, &pool->bounced) {
        Slot *slot = find_slot(pool, (*job)->source, true);

        if (slot != NULL)
            run(slot, *job);
        else
            pool->bounced.items[kept++] = *job;
    }
    pool->bounced.count = kept;
}

/* A source that has begun keeps one slot, so that few databases are in memory at once. */
static void run_begun(Pool *pool)
{
    for (Slot *slot = pool->slots; slot < pool->slots + pool->slot_count && !pool->stopped; slot++)
        if (slot->source != NULL && slot->job == NULL && slot->source->running == 0 &&
            slot->source->demand(slot->source) != DEMAND_NONE &&
            (slot->connection != NULL || server_has_room(pool, slot->source->endpoint)))
            run_next(slot);
}

/*
 * A job may end inside its "start", and its source be removed and freed.  That wakes the pool, so
 * the rest is left to the next dispatch.
 */
static void run_by_priority(Pool *pool)
{
    uint64_t removals = pool->removals;

    for (size_t i = 0; i < pool->sources.count && has_spare_slot(pool); i++) {
        Source *source = pool->sources.items[i];
        Demand demand;
        Slot *slot;

        while (!pool->stopped && (demand = source->demand(source)) != DEMAND_NONE &&
               (slot = find_slot(pool, source, demand == DEMAND_MUCH || source->slots == 0))) {
            run_next(slot);
            if (pool->removals != removals)
                return;
        }
    }
}

static void dispatch(uv_timer_t *timer)
{
    Pool *pool = timer->data;

    pool->retry_at = 0;
    if (pool->leases != NULL)
        settle_leases(pool);
    run_bounced(pool);
    run_begun(pool);
    run_by_priority(pool);
    if (pool->retry_at > 0 && !pool->stopped && !uv_is_active((uv_handle_t *)timer))
        uv_timer_start(timer, dispatch,
                       (uint64_t)(MAX_OF(pool->retry_at - clock_now(), 0) * 1000) + 1, 0);
}

/*
 * The environment is libuv's only way to be told, and is read when a thread is first needed.  The
 * user's value wins.  A failure leaves the default, which is only slower.
 */
static void size_thread_pool(size_t budget)
{
    char *size = mem_format("%zu", MIN_OF(budget, MOST_THREADS));

    if (budget > FEWEST_THREADS)
        (void)setenv("UV_THREADPOOL_SIZE", size, 0);
    free(size);
}

bool pool_open_loop(uv_loop_t *loop, Error *error)
{
    int result = uv_loop_init(loop);

    return result == 0 ||
           error_set(error, "could not create an event loop: %s", uv_strerror(result));
}

static void do_nothing(uv_work_t *work)
{
}

bool pool_start_threads(size_t budget, Error *error)
{
    uv_loop_t loop;
    uv_work_t work;

    if (!pool_open_loop(&loop, error))
        return false;
    size_thread_pool(budget);
    uv_queue_work(&loop, &work, do_nothing, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
    return true;
}

Pool *pool_create(uv_loop_t *loop, size_t budget, Leases *leases)
{
    Pool *pool = mem_alloc(1, sizeof(*pool));

    size_thread_pool(budget);
    pool->loop = loop;
    pool->leases = leases;
    pool->budget = pool->slot_count = budget;
    pool->slots = mem_alloc(budget, sizeof(Slot));
    for (size_t i = 0; i < budget; i++)
        pool->slots[i].pool = pool;
    uv_timer_init(loop, &pool->timer);
    pool->timer.data = pool;
    return pool;
}

void pool_wake(Pool *pool)
{
    if (!pool->stopped)
        uv_timer_start(&pool->timer, dispatch, 0, pool->leases ? LEASE_POLL_MS : 0);
}

void pool_add(Pool *pool, Source *source)
{
    size_t i = pool->sources.count;

    vec_push(&pool->sources, source);
    for (; i > 0 && pool->sources.items[i - 1]->priority < source->priority; i--)
        pool->sources.items[i] = pool->sources.items[i - 1];
    pool->sources.items[i] = source;
    pool_wake(pool);
}

void pool_remove(Pool *pool, Source *source)
{
    size_t kept = 0;

    for (Slot *slot = pool->slots; slot < pool->slots + pool->slot_count; slot++)
        if (slot->source == source)
            release(slot);
    vec_each (other, &pool->sources)
        if (*other != source)
            pool->sources.items[kept++] = *other;
    pool->sources.count = kept;
    pool->removals++;
    pool_wake(pool);
}

void pool_job_done(Pool *pool, Job *job, Outcome outcome, const Error *error)
{
    for (Slot *slot = pool->slots; slot < pool->slots + pool->slot_count; slot++) {
        if (slot->job == job) {
            end_job(slot, outcome, error);
            return;
        }
    }
}

void pool_resume(Pool *pool, Job *job)
{
    for (Slot *slot = pool->slots; slot < pool->slots + pool->slot_count; slot++) {
        if (slot->job == job) {
            if (slot->phase == PHASE_STARVED)
                proceed(slot);
            else
                connection_resume(slot->connection);
            return;
        }
    }
}

void pool_set_budget(Pool *pool, size_t budget)
{
    pool->budget = MIN_OF(pool->budget, budget);
}

void pool_cancel(const Pool *pool)
{
    for (const Slot *slot = pool->slots; slot < pool->slots + pool->slot_count; slot++)
        if (slot->connection != NULL)
            connection_cancel(slot->connection);
}

void pool_stop(Pool *pool)
{
    Error error = {0};

    if (pool->stopped)
        return;
    pool->stopped = true;
    uv_timer_stop(&pool->timer);
    error_set(&error, "canceled");
    for (Slot *slot = pool->slots; slot < pool->slots + pool->slot_count; slot++) {
        if (slot->job != NULL && slot->job->start == NULL)
            end_job(slot, OUTCOME_LOST, &error);
        else
            disconnect(slot);
    }
    while (pool->bounced.count > 0)
        retire(pool->bounced.items[--pool->bounced.count], OUTCOME_LOST, &error);
    error_clear(&error);
}

void pool_close(Pool *pool)
{
    pool_stop(pool);
    uv_close((uv_handle_t *)&pool->timer, NULL);
}

void pool_free(Pool *pool)
{
    free(pool->sources.items);
    free(pool->bounced.items);
    free(pool->limits.items);
    free(pool->slots);
    free(pool);
}

void pool_observe(Pool *pool, void (*ended)(void *context, Activity activity), void *context)
{
    pool->ended = ended;
    pool->observer = context;
}

size_t pool_slot_count(const Pool *pool)
{
    return pool->slot_count;
}

Activity pool_activity(const Pool *pool, size_t slot)
{
    const Slot *own = &pool->slots[slot];

    return (Activity){slot, own->job, own->started,
                      own->connection ? connection_backend(own->connection) : 0};
}

size_t pool_peak(const Pool *pool)
{
    return pool->peak;
}

uint64_t pool_largest_backend(const Pool *pool, const Endpoint *endpoint)
{
    uint64_t largest = 0;

    for (const Slot *slot = pool->slots; slot < pool->slots + pool->slot_count; slot++)
        if (slot->connection != NULL && slot->source->endpoint == endpoint)
            largest = MAX_OF(largest, process_private_memory(connection_backend(slot->connection)));
    return largest;
}
