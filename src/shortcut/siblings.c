/*
 * Lets the children of one plain-inheritance parent be created in parallel.
 *
 * INHERIT holds a self-conflicting lock on the parent, and rewrites each of the child's columns,
 * which pg_dump's own update has just done.  Among children that are alike in all that INHERIT
 * looks at, only the first, the model, runs these commands.  The others get their rows of
 * pg_inherits at once, since a cast to the parent's row type needs them, and copy the model's marks
 * later.
 */
#include "shortcut/siblings.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "shortcut/table_text.h"

/* Fewer would cost more in an entry of their own than they save. */
#define FEWEST_CHILDREN 8
#define COLUMNS_PER_ENTRY 4000

#define INHERIT_PATTERN "ALTER TABLE ONLY %q INHERIT %q %e"

/* The CASE keeps the search off the index on names, where every sibling has the same ones. */
#define COPY_MARKS                                                                                 \
    "WITH given AS (SELECT '%" PRIu32 "'::oid AS model, '{%s}'::oid[] AS children),"               \
    " columns AS (UPDATE pg_catalog.pg_attribute a"                                                \
    " SET attislocal = m.attislocal, attinhcount = m.attinhcount FROM pg_catalog.pg_attribute m"   \
    " WHERE m.attrelid = (SELECT model FROM given) AND (m.attinhcount > 0 OR NOT m.attislocal)"    \
    " AND a.attrelid = ANY ((SELECT children FROM given)::oid[]) AND a.attnum = m.attnum),"        \
    " checks AS (UPDATE pg_catalog.pg_constraint c"                                                \
    " SET conislocal = m.conislocal, coninhcount = m.coninhcount FROM pg_catalog.pg_constraint m"  \
    " WHERE m.conrelid = (SELECT model FROM given) AND (m.coninhcount > 0 OR NOT m.conislocal)"    \
    " AND c.conrelid = ANY ((SELECT children FROM given)::oid[]) AND c.contype = m.contype"        \
    " AND CASE m.contype WHEN 'n' THEN c.conkey = m.conkey ELSE c.conname = m.conname END)"        \
    " INSERT INTO pg_catalog.pg_depend SELECT 'pg_catalog.pg_class'::regclass, inhrelid, 0,"       \
    " 'pg_catalog.pg_class'::regclass, inhparent, 0, 'n' FROM pg_catalog.pg_inherits"              \
    " WHERE inhrelid = ANY ((SELECT children FROM given)::oid[]);\n"

typedef struct Siblings {
    IndexVec relations; /* the model first */
    size_t columns;
} Siblings;

typedef struct Search {
    Edit *edit;
    TableText text;
    IndexVec parents; /* of the table that was read last */
    Buf outline;
    Map by_outline;
    VEC(Siblings) groups;
} Search;

static bool is_mark(Cursor cursor)
{
    return sql_take(&cursor, "UPDATE pg_catalog.pg_attribute SET attislocal = false", NULL) ||
           sql_take(&cursor, "UPDATE pg_catalog.pg_constraint SET conislocal = false", NULL);
}

static bool depends_on(const ArchiveEntry *entry, const ArchiveEntry *other)
{
    for (uint32_t i = 0; i < entry->dependency_count; i++)
        if (entry->dependencies[i] == other->id)
            return true;
    return false;
}

/* The plan learns of the parents from the dependencies, once the commands are gone. */
static bool read_child(Search *search, const Relation *child)
{
    Relations *relations = &search->edit->relations;
    Span names[2];

    search->parents.count = 0;
    if (!table_text_read(&search->text, search->edit->archive, child->entry))
        return false;
    vec_each (statement, &search->text.script.statements) {
        Cursor cursor = statement->tokens;

        if (!sql_take(&cursor, INHERIT_PATTERN, names))
            continue;

        const Relation *parent = relations_named(relations, names[1]);
        if (parent == NULL || parent->entry->oid == 0 || !depends_on(child->entry, parent->entry))
            return false;
        vec_push(&search->parents, (uint32_t)relations_index(relations, parent));
    }
    return search->parents.count > 0;
}

static bool may_be_inherited(const Search *search, Span name)
{
    vec_each (index, &search->parents) {
        const char *definition = search->edit->relations.all.items[*index].entry->defn;

        if (memmem(definition, strlen(definition), name.start, name.length) != NULL)
            return true;
    }
    return false;
}

static void add_to_outline(Search *search, Span text)
{
    buf_add_span(&search->outline, text);
    buf_add_char(&search->outline, '\0');
}

/* All that INHERIT and the marks depend on, without the table's own name and its own checks. */
static Span make_outline(Search *search)
{
    buf_truncate(&search->outline, 0);
    vec_each (column, &search->text.columns)
        add_to_outline(search, column->whole);
    vec_each (check, &search->text.checks)
        if (may_be_inherited(search, check->name))
            add_to_outline(search, check->whole);
    vec_each (statement, &search->text.script.statements) {
        Cursor cursor = statement->tokens;

        if (sql_take(&cursor, "ALTER TABLE ONLY %q", NULL) &&
            (token_is(cursor.at, "INHERIT") || token_is(cursor.at, "ADD") ||
             token_is(cursor.at, "DROP"))) {
            add_to_outline(search, sql_rest(cursor));
        } else if (is_mark(statement->tokens)) {
            while (cursor.at < cursor.end)
                if (!sql_take(&cursor, "%s::pg_catalog.regclass", NULL))
                    add_to_outline(search, cursor.at++->text);
        }
    }
    return buf_span(&search->outline);
}

static void find_groups(Search *search)
{
    const Relations *relations = &search->edit->relations;

    vec_each (child, &relations->all) {
        if (child->family == NULL || child->inherited_from ||
            !text_is(child->entry->desc, "TABLE") || !read_child(search, child))
            continue;

        uint32_t *group = map_slot(&search->by_outline, make_outline(search));
        if (*group == MAP_NONE) {
            *group = (uint32_t)search->groups.count;
            vec_push(&search->groups, ((Siblings){.columns = search->text.columns.count}));
        }
        vec_push(&search->groups.items[*group].relations,
                 (uint32_t)relations_index(relations, child));
    }
}

static void inherit_directly(Search *search, const Relation *child)
{
    Edit *edit = search->edit;
    size_t count = 0;

    (void)read_child(search, child);
    vec_each (statement, &search->text.script.statements) {
        if (is_mark(statement->tokens)) {
            edit_replace(edit, child, statement->text, "");
        } else if (sql_take(&statement->tokens, INHERIT_PATTERN, NULL)) {
            const Relation *parent = &edit->relations.all.items[search->parents.items[count++]];
            char *sql = mem_format("INSERT INTO pg_catalog.pg_inherits"
                                   " VALUES ('%" PRIu32 "', '%" PRIu32 "', %zu, false)",
                                   child->entry->oid, parent->entry->oid, count);

            edit_replace(edit, child, statement->text, sql);
            free(sql);
        }
    }
    edit_end(edit, child, "");
    edit->archive->entries.items[archive_position(edit->archive, child->entry)].inherits_directly =
        true;
}

static void edit_group(Search *search, const Siblings *group)
{
    const Relation *all = search->edit->relations.all.items;
    IndexVec ids = {0};
    Buf oids = {0};

    for (size_t i = 1; i < group->relations.count; i++) {
        const Relation *child = &all[group->relations.items[i]];

        inherit_directly(search, child);
        vec_push(&ids, child->entry->id);
        buf_separate(&oids, ",");
        buf_format(&oids, "%" PRIu32, child->entry->oid);
        if (ids.count * (group->columns + 1) < COLUMNS_PER_ENTRY && i + 1 < group->relations.count)
            continue;

        char *sql = mem_format(COPY_MARKS, all[group->relations.items[0]].entry->oid, oids.data);
        edit_add_entry(search->edit, "INHERITANCE", sql, ids.items, ids.count);
        free(sql);
        buf_truncate(&oids, 0);
        ids.count = 0;
    }
    free(ids.items);
    buf_free(&oids);
}

void siblings_edit(Edit *edit)
{
    Search search = {.edit = edit};

    find_groups(&search);
    vec_each (group, &search.groups) {
        if (group->relations.count >= FEWEST_CHILDREN)
            edit_group(&search, group);
        free(group->relations.items);
    }
    free(search.groups.items);
    map_free(&search.by_outline);
    buf_free(&search.outline);
    free(search.parents.items);
    table_text_free(&search.text);
}
