/* The jobs of an ordinary restore: the SQL of a batch with its COPY commands, and their data. */
#ifndef RESTORE_COMPOSE_H
#define RESTORE_COMPOSE_H

#include "data/feed.h"
#include "plan/plan.h"

typedef struct ComposerOptions {
    bool minimal_wal;
    bool may_ask; /* freezes_trial() has succeeded; otherwise no table is truncated */
    bool marks;
    bool disable_triggers;
    bool skip_failed_tables;
} ComposerOptions;

typedef struct Composer {
    Plan *plan;
    Feeds *feeds;
    ComposerOptions options;
    bool *failed;              /* by relation */
    uint32_t lightest_emptied; /* from this weight of data, a table is truncated as it is loaded */
    bool *may_empty; /* by relation: this run creates it, and nothing is loaded through its root */
    Args parts;      /* of the step that is being replayed in parts */
    const char *part_sql; /* the part in the latest job; NULL if that is a batch */
    bool trying_method;   /* the current part sets that step's access method */
    bool has_method;      /* and that has not failed */
} Composer;

void composer_init(Composer *composer, Plan *plan, Feeds *feeds, ComposerOptions options);
void composer_free(Composer *composer);

/* Says that an entry has failed, so that whatever has its name may not be ours. */
void composer_note_failure(Composer *composer, const ArchiveEntry *entry);

/* Fills the job with one transaction for these steps. */
void composer_fill_batch(Composer *composer, Job *job, const uint32_t *steps, size_t count);

/*
 * Fills the job with one of the commands that pg_restore would send for the step, each of which
 * succeeds or fails alone.  Returns whether it is the last.
 */
bool composer_fill_part(Composer *composer, Job *job, uint32_t step, size_t part);

#endif
