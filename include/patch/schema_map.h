/* Which relation each entry of an archive belongs to, and what its foreign keys join. */
#ifndef PATCH_SCHEMA_MAP_H
#define PATCH_SCHEMA_MAP_H

#include "shortcut/foreign_key.h"

typedef struct MappedKey {
    const ArchiveEntry *entry;
    ForeignKey key;
} MappedKey;

typedef struct SchemaMap {
    const Archive *archive;
    Relations relations;
    Relation **homes;               /* by entry */
    VEC(MappedKey) keys;            /* in archive order */
    const ArchiveEntry *unreadable; /* a foreign key that is not among them, if there is one */
} SchemaMap;

/* The archive is borrowed. */
void schema_map_build(SchemaMap *map, const Archive *archive);
void schema_map_free(SchemaMap *map);

/*
 * The relation that the entry is a part of, or NULL.  An attachment belongs to the partition, the
 * sequence of an identity column to its table, and OWNED BY to the sequence.
 */
Relation *schema_map_home(const SchemaMap *map, const ArchiveEntry *entry);

/* Whether the entry is a routine or an operator, among which the server chooses by argument types.
 */
bool schema_map_is_overloadable(const ArchiveEntry *entry);

/* For a partition's index or trigger that follows one of its parent: that one.  Otherwise NULL. */
const ArchiveEntry *schema_map_parent_part(const SchemaMap *map, const ArchiveEntry *entry);

#endif
