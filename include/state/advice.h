/*
 * What the operator should do next, in every state of the two clusters.  Someone will follow it to
 * the letter, so nothing is said to be removed or started without proof that no commit is lost.
 */
#ifndef STATE_ADVICE_H
#define STATE_ADVICE_H

#include <time.h>

#include "state/situation.h"

/* For "status".  "busy" says that a pg_hoist is working on the clusters. */
const char *advice_next_step(Situation *situation, bool busy) NEVER_NULL;

/* An upgrade that is about to begin, and what the files said before it touched either cluster. */
typedef struct Attempt {
    const Cluster *old;
    const Cluster *new;
    time_t started;
    bool old_was_disabled;
    bool new_was_unused;
    Args earlier_tablespaces; /* directories of the new major that were there already */
} Attempt;

void advice_note_attempt(Attempt *attempt, const Cluster *old, const Cluster *new);
void advice_free_attempt(Attempt *attempt);

/*
 * Adds to the error of that upgrade, once its servers have stopped.  "record" is its own, as far as
 * that has come.
 */
void advice_after_failure(const Attempt *attempt, const Record *record, Error *error);

/* The same for a failure before pg_upgrade was started. */
void advice_after_refusal(const Cluster *old, const Cluster *new, Error *error);

/* For an unused new cluster that does not match.  "initdb" is the right command, or NULL. */
void advice_after_mismatch(const Cluster *old, const Cluster *new, const char *initdb,
                           Error *error);

/* For a cutover that has gone back.  "trouble" says why it could not, and is NULL if it could. */
void advice_after_going_back(const Situation *situation, bool own_configuration,
                             const Error *trouble, Error *error);

#endif
