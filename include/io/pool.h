/*
 * Spends one budget of slots on the jobs of many sources.
 *
 * A slot is a connection or a child process that holds one, so the number of slots bounds the
 * connections over all databases and both servers.  The pool pulls jobs whenever a slot is free
 * and knows nothing of what they do.
 */
#ifndef IO_POOL_H
#define IO_POOL_H

#include "io/connection.h"

typedef struct Pool Pool;
typedef struct Job Job;
typedef struct Source Source;

/* Data for a job that becomes available bit by bit.  All but "release" may be NULL. */
typedef struct Supply {
    /* For each COPY FROM STDIN in the job's SQL. */
    Supplied (*copy_data)(struct Supply *supply, Span *bytes, Error *error);
    bool (*copied)(struct Supply *supply, uint64_t rows, Error *error);

    /* Further queries after the job's SQL, each perhaps with bytes for its $1. */
    Supplied (*next_query)(struct Supply *supply, Buf *sql, Span *parameter, Error *error);

    void (*release)(struct Supply *supply); /* when the job ends */
} Supply;

/*
 * As a job's "setup": session_plain() for whichever major answers.  Before 13 a statement timeout
 * runs for a whole message, so it cannot be lifted in the message that it would end.
 */
extern const char pool_plain_session[];

struct Job {
    const char *activity; /* a word or two for the progress and the trace */
    const char *database; /* that it connects to; NULL if it does not */

    /* Optional: appends the object that it is at, given its backend's application_name or NULL. */
    void (*describe)(const Job *job, const char *mark, Buf *out);

    /* A query. */
    const char *setup; /* session settings, sent when the connection last had others */
    Buf sql;
    Supply *supply;       /* optional */
    uint64_t weight;      /* counts towards renewing the connection */
    bool survives_errors; /* it leaves no transaction or other state behind when it fails */
    bool disconnect;      /* the connection must not be used again */
    /* Optional.  They may not call into the pool. */
    void (*row)(Job *job, Span line);
    void (*mark)(Job *job, const char *mark, double time);

    /* Or, if this is set, other work that needs a slot.  It ends with pool_job_done(),
     * which it may call at once. */
    void (*start)(Job *job);

    /* Called exactly once.  The pool frees "sql" before, and does not touch the job after. */
    void (*done)(Job *job, Outcome outcome, const Error *error);

    Source *source; /* set by the pool */
};

typedef enum Demand {
    DEMAND_NONE,
    DEMAND_SOME, /* a job is ready, but too little work is left to pay for another connection */
    DEMAND_MUCH,
} Demand;

struct Source {
    const Endpoint *endpoint;
    uint64_t priority; /* higher first */
    Demand (*demand)(Source *source);
    Job *(*next)(Source *source); /* called only after a demand other than DEMAND_NONE */
    void (*notice)(Source *source, const char *message);

    size_t running; /* jobs under way; kept by the pool */
    size_t slots;
};

/* Slots that are shared with other processes.  See lease.h. */
typedef struct Leases Leases;

bool pool_open_loop(uv_loop_t *loop, Error *error) MUST_CHECK;

/* libuv starts its threads on first use, and they inherit the priority of the thread that asks. */
bool pool_start_threads(size_t budget, Error *error) MUST_CHECK;

/*
 * "leases" may be NULL.  The pool borrows it.  The budget also sizes libuv's thread pool, unless
 * work has been queued there before.
 */
Pool *pool_create(uv_loop_t *loop, size_t budget, Leases *leases) NEVER_NULL;

void pool_add(Pool *pool, Source *source);

/* Closes the source's connections.  None of its jobs may be running. */
void pool_remove(Pool *pool, Source *source);

/* Says that some demand may have changed.  The end of a job implies it. */
void pool_wake(Pool *pool);

/* Says that a job's supply has more after SUPPLY_WAIT.  The job may end inside this call. */
void pool_resume(Pool *pool, Job *job);

/* Lowers the budget, while no more slots than that are in use. */
void pool_set_budget(Pool *pool, size_t budget);

void pool_job_done(Pool *pool, Job *job, Outcome outcome, const Error *error);

/* For a server that outlives the run, which would finish and commit the queries that it has. */
void pool_cancel(const Pool *pool);

/* Starts no more jobs, and ends the running queries as OUTCOME_LOST. */
void pool_stop(Pool *pool);

/* Stops the pool.  The loop must then run dry before pool_free(). */
void pool_close(Pool *pool);
void pool_free(Pool *pool);

/* A job in its slot. */
typedef struct Activity {
    size_t slot;
    const Job *job;
    double started; /* by clock_now() */
    int backend;    /* 0 if it has none, or one that the pool does not know */
} Activity;

/* Has "ended" called as each job ends, before the job's own "done". */
void pool_observe(Pool *pool, void (*ended)(void *context, Activity activity), void *context);

/* The budget that the pool was created with.  A slot's "job" is NULL while it is idle. */
size_t pool_slot_count(const Pool *pool);
Activity pool_activity(const Pool *pool, size_t slot);

/* The most slots that were ever in use at once. */
size_t pool_peak(const Pool *pool);

/* The private memory, in bytes, of the largest backend now connected to on that local server. */
uint64_t pool_largest_backend(const Pool *pool, const Endpoint *endpoint);

#endif
