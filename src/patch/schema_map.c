#include "patch/schema_map.h"

#include <stdlib.h>

static Relation *named_after(SchemaMap *map, const Script *script, const char *pattern)
{
    Span name;

    vec_each (statement, &script->statements) {
        for (Cursor cursor = statement->tokens; sql_seek(&cursor, pattern, &name);) {
            Relation *relation = relations_named(&map->relations, name);

            if (relation != NULL)
                return relation;
        }
    }
    return NULL;
}

/* Its SQL names only indexes, but it depends on both tables. */
static Relation *attached_partition(const SchemaMap *map, const ArchiveEntry *entry)
{
    Relation *lowest = NULL;

    for (uint32_t i = 0; i < entry->dependency_count; i++) {
        const ArchiveEntry *needed = archive_dependency(map->archive, entry, i);
        Relation *table = needed ? relations_of_entry(&map->relations, needed) : NULL;

        if (table != NULL && (lowest == NULL || table->parent == lowest))
            lowest = table;
    }
    return lowest;
}

static Relation *find_home(SchemaMap *map, const ArchiveEntry *entry, const Script *script)
{
    if (text_is(entry->desc, "INDEX ATTACH"))
        return attached_partition(map, entry);
    return named_after(map, script,
                       text_is(entry->desc, "TABLE ATTACH") ? "ATTACH PARTITION %q"
                       : text_is(entry->desc, "STATISTICS") ? "FROM %q"
                                                            : "%q");
}

void schema_map_build(SchemaMap *map, const Archive *archive)
{
    Script script = {0};

    *map =
        (SchemaMap){.archive = archive, .homes = mem_alloc(archive->entries.count, sizeof(void *))};
    relations_build(&map->relations, archive);
    vec_each (entry, &archive->entries) {
        const Kind *kind = kind_of(entry);
        bool is_identity = text_is(entry->desc, "SEQUENCE") && text_is_empty(entry->drop);
        MappedKey mapped = {.entry = entry};

        if (!is_identity &&
            (kind->lane != LANE_PART || (kind->flags & (KIND_INDEPENDENT | KIND_FOLLOWS_ALL))))
            continue;
        script_parse(&script, entry->defn, archive->standard_strings);
        map->homes[archive_position(archive, entry)] = find_home(map, entry, &script);
        if (foreign_key_match(&map->relations, entry, &script, &mapped.key))
            vec_push(&map->keys, mapped);
        else if (text_is(entry->desc, "FK CONSTRAINT"))
            map->unreadable = entry;
    }
    script_free(&script);
}

void schema_map_free(SchemaMap *map)
{
    relations_free(&map->relations);
    free(map->homes);
    free(map->keys.items);
}

Relation *schema_map_home(const SchemaMap *map, const ArchiveEntry *entry)
{
    return map->homes[archive_position(map->archive, entry)];
}

bool schema_map_is_overloadable(const ArchiveEntry *entry)
{
    return text_is(entry->desc, "FUNCTION") || text_is(entry->desc, "PROCEDURE") ||
           text_is(entry->desc, "AGGREGATE") || text_is(entry->desc, "OPERATOR");
}

const ArchiveEntry *schema_map_parent_part(const SchemaMap *map, const ArchiveEntry *entry)
{
    const Relation *home = schema_map_home(map, entry);
    bool is_index =
        (kind_of(entry)->flags & KIND_MAKES_INDEX) || text_is(entry->desc, "INDEX ATTACH");

    for (uint32_t i = 0; home != NULL && home->parent != NULL && i < entry->dependency_count; i++) {
        const ArchiveEntry *needed = archive_dependency(map->archive, entry, i);

        if (needed == NULL || schema_map_home(map, needed) == home)
            continue;
        if (is_index ? (kind_of(needed)->flags & KIND_MAKES_INDEX) != 0
                     : text_is(entry->desc, "TRIGGER") && text_is(needed->desc, "TRIGGER"))
            return needed;
    }
    return NULL;
}
