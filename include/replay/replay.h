/*
 * Feeds a plan to the pool, a batch to a job.
 *
 * Conflicts are prevented by the plan, not cured by retrying.  If a batch fails all the same,
 * the others drain and it is replayed once, a step to a transaction, to name the failing object.
 */
#ifndef REPLAY_REPLAY_H
#define REPLAY_REPLAY_H

#include "io/pool.h"
#include "plan/schedule.h"
#include "report/report.h"
#include "shortcut/shortcut.h"

typedef struct Replay {
    /* Set by the caller before replay_init(). */
    Report *report;
    DatabaseReport *database; /* whose name is connected to, and whose counts are kept */
    void (*failed)(struct Replay *replay, const Error *error); /* the replay does not go on */

    /* Optional.  If set, an object that the server refuses is reported here, and left out. */
    void (*refused)(struct Replay *replay, const ArchiveEntry *entry, const Error *error);

    /*
     * Optional: fills a job in place of the renderer.  With "in_parts" it is for part
     * "suspect_part" of one step, and returns whether that is the step's last part.
     */
    bool (*compose)(struct Replay *replay, Job *job, const uint32_t *steps, size_t count,
                    bool in_parts);
    const char *part_sql; /* what a failure of that part shows, in place of the step's SQL */

    /* Optional: the same for an entry with data, which the plan must give a batch of its own. */
    void (*load)(struct Replay *replay, Job *job, const ArchiveEntry *entry);

    /* Optional: called after each batch that has been committed. */
    void (*progress)(struct Replay *replay);

    /* Optional: the entry has been committed, or refused. */
    void (*completed)(struct Replay *replay, const ArchiveEntry *entry);

    /* For the caller to read. */
    Schedule schedule;

    Plan *plan;
    Renderer *renderer;
    Buf setup;
    size_t running;
    uint64_t weight_taken;
    uint64_t weight_done;
    VEC(Batch) suspects; /* failed batches; the last is being replayed */
    size_t suspect_position;
    size_t suspect_part;
    bool stopped;
} Replay;

/* The plan must outlive the replay. */
void replay_init(Replay *replay, Plan *plan, RenderOptions options);

/* No job may be running. */
void replay_free(Replay *replay);

Demand replay_demand(const Replay *replay);
Job *replay_next(Replay *replay) NEVER_NULL;

bool replay_is_finished(const Replay *replay);

/* Whether nothing is left before the plan's pause.  schedule_resume() goes on. */
bool replay_is_paused(const Replay *replay);

/* Builds the error for a statement that the server refused, from the server's own. */
void replay_blame(Error *error, const char *database, const ArchiveEntry *entry, const char *sql,
                  const Error *cause);

#endif
