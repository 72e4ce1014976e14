#include "plan/relations.h"

#include <stdlib.h>
#include <string.h>

Relation *relations_named(Relations *relations, Span qualified_name)
{
    buf_truncate(&relations->name, 0);
    sql_decode_name(&relations->name, qualified_name);

    uint32_t index = map_get(&relations->by_name, buf_span(&relations->name));
    return index == MAP_NONE ? NULL : &relations->all.items[index];
}

Relation *relations_of_entry(const Relations *relations, const ArchiveEntry *entry)
{
    uint32_t index = relations->by_entry[archive_position(relations->archive, entry)];

    return index == 0 ? NULL : &relations->all.items[index - 1];
}

size_t relations_index(const Relations *relations, const Relation *relation)
{
    return (size_t)(relation - relations->all.items);
}

Relation *relations_root(Relation *relation)
{
    while (relation->parent != NULL)
        relation = relation->parent;
    return relation;
}

Relation *relations_next_below(const Relation *top, const Relation *current)
{
    if (current->first_child != NULL)
        return current->first_child;
    while (current != top && current->next_sibling == NULL)
        current = current->parent;
    return current == top ? NULL : current->next_sibling;
}

static void add_relation(Relations *relations, const ArchiveEntry *entry)
{
    Buf *name = &relations->name;

    buf_truncate(name, 0);
    buf_add_text(name, entry->schema ? entry->schema : "");
    buf_add_char(name, '\0');
    buf_add_text(name, entry->tag);
    *map_slot(&relations->by_name, buf_span(name)) = (uint32_t)relations->all.count;
    vec_push(&relations->all, ((Relation){.entry = entry, .reach = 1}));
    relations->by_entry[archive_position(relations->archive, entry)] =
        (uint32_t)relations->all.count;
}

static void link_partition(Relation *parent, Relation *child)
{
    if (parent == NULL || child == NULL || child->parent != NULL)
        return;

    /* Only a damaged archive has a cycle, but walking one would never end. */
    for (const Relation *above = parent; above != NULL; above = above->parent)
        if (above == child)
            return;
    child->parent = parent;
    child->next_sibling = parent->first_child;
    parent->first_child = child;
    for (Relation *above = parent; above != NULL; above = above->parent)
        above->reach += child->reach;
}

static Relation *find_family(Relation *member)
{
    if (member->family == NULL)
        member->family = member;
    while (member->family != member) {
        member->family = member->family->family;
        member = member->family;
    }
    return member;
}

static void link_heir(Relation *parent, Relation *child)
{
    if (parent == NULL || child == NULL)
        return;
    parent->inherited_from = true;

    Relation *family = find_family(parent);
    find_family(child)->family = family;
}

static void find_parents(Relations *relations, Relation *child, const Script *script)
{
    size_t parents = 0;
    Span names[2];

    vec_each (statement, &script->statements) {
        Cursor cursor = statement->tokens;

        if (sql_take(&cursor, "ALTER", NULL) && sql_seek(&cursor, "ONLY %q INHERIT %q %e", names)) {
            link_heir(relations_named(relations, names[1]), child);
            parents++;
        } else if (sql_take(&cursor, "CREATE", NULL) && sql_seek(&cursor, "INHERITS (", NULL)) {
            do {
                if (sql_take(&cursor, "%q", names))
                    link_heir(relations_named(relations, names[0]), child);
            } while (sql_take(&cursor, ",", NULL));
        }
    }
    relations->multiple_inheritance |= parents > 1;
}

static void settle_families(Relations *relations)
{
    uint32_t *sizes = mem_alloc(relations->all.count, sizeof(*sizes));

    vec_each (member, &relations->all) {
        if (member->family != NULL) {
            member->family = find_family(member);
            sizes[relations_index(relations, member->family)]++;
        }
    }
    vec_each (member, &relations->all)
        if (member->inherited_from)
            member->reach = sizes[relations_index(relations, member->family)];
    free(sizes);
}

void relations_build(Relations *relations, const Archive *archive)
{
    Script script = {0};
    Span names[2];

    *relations = (Relations){.archive = archive};
    relations->by_entry = mem_alloc(archive->entries.count, sizeof(uint32_t));
    vec_each (entry, &archive->entries)
        if (kind_of(entry)->lane == LANE_RELATION)
            add_relation(relations, entry);

    vec_each (entry, &archive->entries) {
        Relation *relation = relations_of_entry(relations, entry);

        if (entry->inherits_directly) {
            for (uint32_t i = 0; i < entry->dependency_count; i++) {
                const ArchiveEntry *needed = archive_dependency(archive, entry, i);

                if (needed != NULL && (kind_of(needed)->flags & KIND_CONSTRAINS))
                    link_heir(relations_of_entry(relations, needed), relation);
            }
        } else if (relation != NULL && strstr(entry->defn, "INHERIT") != NULL) {
            script_parse(&script, entry->defn, archive->standard_strings);
            find_parents(relations, relation, &script);
        } else if (text_is(entry->desc, "TABLE ATTACH")) {
            script_parse(&script, entry->defn, archive->standard_strings);
            vec_each (statement, &script.statements)
                if (sql_take(&statement->tokens, "ALTER TABLE ONLY %q ATTACH PARTITION %q", names))
                    link_partition(relations_named(relations, names[0]),
                                   relations_named(relations, names[1]));
        }
    }
    settle_families(relations);
    script_free(&script);
}

void relations_free(Relations *relations)
{
    free(relations->all.items);
    free(relations->by_entry);
    map_free(&relations->by_name);
    buf_free(&relations->name);
}
