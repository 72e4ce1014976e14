/*
 * Watches a pool: shows the progress, traces its jobs, and finds out what a slow one waits for.
 * For that it opens a brief connection of its own, outside the budget, to the job's database.
 */
#ifndef IO_MONITOR_H
#define IO_MONITOR_H

#include "io/pool.h"
#include "report/progress.h"

typedef struct Monitor {
    Progress progress; /* for the host to use too */

    Pool *pool;
    Report *report;
    uv_timer_t timer;
    struct Finding *findings; /* by slot */
    Connection *probe;
    size_t probed_slot;
} Monitor;

/* The monitor must not be moved.  It does not keep the loop running. */
void monitor_open(Monitor *monitor, uv_loop_t *loop, Pool *pool, Report *report);

/* The loop must then run dry before the monitor's memory is given up. */
void monitor_close(Monitor *monitor);

#endif
