/* The interface that each shortcut implements. */
#ifndef SHORTCUT_REWRITE_H
#define SHORTCUT_REWRITE_H

#include "plan/plan.h"

typedef struct RenderOptions {
    bool shortcuts;
    const char *current_user; /* as the archive would spell it; NULL if unknown */
    bool marks;               /* see RENDER_MARK_COLUMN */
} RenderOptions;

/* One entry on its way to the server. */
typedef struct Rewrite {
    Plan *plan;
    const RenderOptions *options;
    const Step *step;
    const ArchiveEntry *entry;

    /* The definition.  Change a statement's text to replace it, or empty it to drop it. */
    Script script;
    bool changed;    /* set this after doing so; otherwise the definition is sent verbatim */
    bool skip_owner; /* the change of owner is not needed, or has been seen to */

    Buf mark;      /* precedes the entry, unless a shortcut empties it and joins it to a SELECT */
    Buf *before;   /* the batch so far: what is appended runs just before the entry */
    Buf after;     /* runs just after the entry */
    Arena scratch; /* lasts until the entry is rendered */
} Rewrite;

typedef struct Shortcut {
    size_t state_size; /* the state starts as zeroes */

    /* Optional: looks at the whole plan. */
    void (*prepare)(void *state, Plan *plan);

    void (*rewrite)(void *state, Rewrite *rewrite);

    /* Optional: appends the statements that were put off, before the batch commits. */
    void (*flush)(void *state, Buf *out);

    /* Optional: frees what the state owns. */
    void (*release)(void *state);
} Shortcut;

void rewrite_replace(Rewrite *rewrite, Statement *statement, const char *text);
void rewrite_drop(Rewrite *rewrite, Statement *statement);

/* Whether the entry defines a table, a foreign table or a materialized view. */
bool rewrite_is_table(const Rewrite *rewrite);

/* Relations are found by OID where it is known, which spares the server a look-up by name. */
void rewrite_add_relation(Rewrite *rewrite, Span regclass_literal, Buf *out);

/* The parent of parked rows of pg_inherits.  It is not 0, which the server takes for invalid. */
#define REWRITE_PARKING_OID "1"

/* The OIDs of a partition tree, or only of its members that have partitions, as an SQL array. */
const char *rewrite_tree_oids(Arena *arena, const Relation *top, bool only_parents) NEVER_NULL;

/*
 * Appends an update that changes nothing but makes every backend reload these relations.
 * Updates of pg_inherits and pg_trigger send no invalidation of their own.
 */
void rewrite_invalidate(const char *oid_array, Buf *out);

extern const Shortcut shortcut_setters;
extern const Shortcut shortcut_frozen;
extern const Shortcut shortcut_owner;
extern const Shortcut shortcut_sequence;
extern const Shortcut shortcut_columns;
extern const Shortcut shortcut_checks;
extern const Shortcut shortcut_attach;
extern const Shortcut shortcut_validation;
extern const Shortcut shortcut_derived_keys;
extern const Shortcut shortcut_hub;
extern const Shortcut shortcut_large_objects;

#endif
