/*
 * Entries of an ordinary archive that run code on rows.
 *
 * Such code may read or write any table, by a name that it computes, so its result depends on what
 * has been loaded by then.  No body is looked into: all code that is not built in counts.
 */
#ifndef PLAN_EFFECTS_H
#define PLAN_EFFECTS_H

#include "plan/relations.h"

/* In place of a number of columns: it is no table, or loading it may run code. */
#define EFFECTS_NOT_PLAIN (MAP_NONE - 1)

typedef enum Effect {
    EFFECT_NONE,
    EFFECT_READS,   /* an index or a constraint, which must see all data */
    EFFECT_ORDERED, /* a load or a refresh, which must see the earlier ones and no later one */
} Effect;

/*
 * Returns an effect for each entry, for the caller to free.
 *
 * "existing" has the relations, domains, composite and range types that the database holds before
 * the restore, by schema, NUL and name.  The value is the number of columns of a table that runs no
 * code when it is given them all, or else EFFECTS_NOT_PLAIN.  NULL says that nothing is known.
 */
Effect *effects_find(Relations *relations, const Map *existing) NEVER_NULL;

#endif
