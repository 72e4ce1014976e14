/* What to tell the operator after a run has failed and its servers have stopped. */
#ifndef UPGRADE_ADVICE_H
#define UPGRADE_ADVICE_H

#include "cluster/control.h"
#include "upgrade/run_context.h"

/* What the files said of the clusters before this run touched either. */
typedef struct PriorState {
    bool old_disabled; /* by an earlier upgrade */
    bool new_absent;
    bool new_read;
    bool new_pristine; /* so it holds nobody's work */
    Control new_control;
} PriorState;

/* The caller frees "new_control". */
void advice_read_prior(const RunContext *context, PriorState *prior);

/*
 * After a failure: adds where the logs are, what state the clusters are in, and what to do next.
 * Nothing is said to be removed or revived unless "prior" and the files prove that this run made
 * it so, and that no commit would be lost.  "accepted" says that the new cluster has passed
 * pg_upgrade's checks, and so had no table.
 */
void advice_explain(const RunContext *context, const PriorState *prior, bool accepted,
                    Error *error);

/* The same for a failure before pg_upgrade was started. */
void advice_explain_refusal(const RunContext *context, Error *error);

#endif
