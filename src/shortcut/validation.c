/*
 * Skips the validation of foreign keys.  The server plans and runs a join for every referencing
 * partition, although no table has a row before pg_upgrade transfers the files.  The key is
 * added NOT VALID, and marked valid, with all that derives from it, at the end of the batch.
 */
#include "shortcut/rewrite.h"

#include <inttypes.h>
#include <stdlib.h>

#include "shortcut/foreign_key.h"

typedef struct State {
    bool *mergeable;
    Buf rows;
} State;

static void prepare(void *context, Plan *plan)
{
    State *state = context;

    state->mergeable = foreign_key_find_mergeable(&plan->relations);
}

static void skip_validation(void *context, Rewrite *rewrite)
{
    State *state = context;
    Plan *plan = rewrite->plan;
    ForeignKey key;

    if (!foreign_key_match(&plan->relations, rewrite->entry, &rewrite->script, &key) ||
        !key.validated ||
        (key.partitioned && !major_has(plan->major, FEATURE_PARTITIONED_NOT_VALID)) ||
        state->mergeable[relations_index(&plan->relations, key.table)])
        return;

    Statement *statement = &rewrite->script.statements.items[0];
    rewrite_replace(rewrite, statement,
                    arena_format(&rewrite->scratch, "%.*s NOT VALID", SPAN_ARGS(statement->text)));
    buf_separate(&state->rows, ",");
    buf_format(&state->rows, "('%" PRIu32 "'::oid,", key.table->entry->oid);
    sql_name_as_literal(&state->rows, key.name);
    buf_add_text(&state->rows, "::name)");
}

/* The subqueries leave the planner no choice of join order, and only one index for each. */
static void flush(void *context, Buf *out)
{
    State *state = context;

    if (state->rows.length > 0)
        buf_format(out,
                   "WITH RECURSIVE keys(id) AS (SELECT (SELECT oid FROM pg_catalog.pg_constraint"
                   " WHERE conrelid = v.relation AND conname::text COLLATE \"POSIX\" = v.name)"
                   " FROM (VALUES %s) v(relation, name) UNION ALL"
                   " SELECT pg_catalog.unnest(ARRAY(SELECT oid FROM pg_catalog.pg_constraint"
                   " WHERE conparentid = keys.id)) FROM keys)"
                   " UPDATE pg_catalog.pg_constraint SET convalidated = true"
                   " WHERE oid = ANY (ARRAY(SELECT id FROM keys));\n",
                   state->rows.data);
    buf_free(&state->rows);
}

static void release(void *context)
{
    State *state = context;

    free(state->mergeable);
}

const Shortcut shortcut_validation = {.state_size = sizeof(State),
                                      .prepare = prepare,
                                      .rewrite = skip_validation,
                                      .flush = flush,
                                      .release = release};
