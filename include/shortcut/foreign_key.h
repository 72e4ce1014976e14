/* Recognizes foreign keys, for the shortcuts that act on them and for patching a stage. */
#ifndef SHORTCUT_FOREIGN_KEY_H
#define SHORTCUT_FOREIGN_KEY_H

#include "plan/relations.h"

typedef struct ForeignKey {
    Relation *table;
    Relation *referenced;
    Span name;
    Span columns;     /* of the referencing table, in their parentheses */
    bool partitioned; /* the referencing table is */
    bool validated;   /* neither NOT VALID nor NOT ENFORCED */
} ForeignKey;

/* Whether the script, which is the entry's definition, adds one foreign key and nothing else. */
bool foreign_key_match(Relations *relations, const ArchiveEntry *entry, const Script *script,
                       ForeignKey *key) MUST_CHECK;

/*
 * A key on a partitioned table takes over an equal key that a partition already has, rewriting its
 * triggers and its validity.  This returns one flag for each relation, for the caller to free:
 * whether it has keys and so has a relation above or below it.  Shortcuts leave those alone.
 */
bool *foreign_key_find_mergeable(Relations *relations) NEVER_NULL;

#endif
