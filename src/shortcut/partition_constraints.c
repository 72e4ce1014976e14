/*
 * Keeps pg_constraint small while partitions are attached, because each ATTACH PARTITION scans it.
 *
 * Leaves are created without their checks and, from 18, all members without their NOT NULLs.  What
 * a parent keeps is marked NO INHERIT meanwhile, so that an attach does not look for it below.
 * Afterwards the checks are added, the NOT NULLs are written, and every constraint of the tree is
 * marked as an attach would have left it.
 *
 * That skips the server's comparison of each partition with its parent.  So a tree is left alone
 * unless each member has, word for word, the constraints of the one above it.
 */
#include "shortcut/partition_constraints.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/quote.h"
#include "plan/names.h"
#include "shortcut/table_text.h"

#define ROWS_BYTES ((size_t)48 * 1024)

#define MARK_CONSTRAINTS                                                                           \
    "UPDATE pg_catalog.pg_constraint SET convalidated = true, connoinherit = false,"               \
    " conislocal = parents = 0, coninhcount = parents"                                             \
    " FROM (VALUES %s) v(relation, number, name, parents) WHERE conrelid = relation AND"           \
    " CASE contype WHEN 'c' THEN conname = name::name WHEN 'n' THEN conkey[1] = number END;\n"

/* What CreateConstraintEntry() writes for a NOT NULL. */
#define ADD_NOT_NULLS                                                                              \
    "WITH marked AS (UPDATE pg_catalog.pg_attribute SET attnotnull = true"                         \
    " FROM (VALUES %s) v(relation, number, name, parents)"                                         \
    " WHERE attrelid = relation AND attnum = number RETURNING attrelid, attnum, name, parents),"   \
    " made AS (INSERT INTO pg_catalog.pg_constraint (oid, conname, connamespace, contype,"         \
    " condeferrable, condeferred, conenforced, convalidated, conrelid, contypid, conindid,"        \
    " conparentid, confrelid, confupdtype, confdeltype, confmatchtype, conislocal, coninhcount,"   \
    " connoinherit, conperiod, conkey) SELECT pg_catalog.pg_nextoid('pg_catalog.pg_constraint',"   \
    " 'oid', 'pg_catalog.pg_constraint_oid_index'), name,"                                         \
    " (SELECT relnamespace FROM pg_catalog.pg_class WHERE oid = attrelid), 'n',"                   \
    " false, false, true, true, attrelid, 0, 0, 0, 0, ' ', ' ', ' ', parents = 0, parents,"        \
    " false, false, ARRAY[attnum] FROM marked RETURNING oid, conrelid, conkey)"                    \
    " INSERT INTO pg_catalog.pg_depend SELECT 'pg_catalog.pg_constraint'::regclass, oid, 0,"       \
    " 'pg_catalog.pg_class'::regclass, conrelid, conkey[1], 'a' FROM made;\n"

typedef struct Member {
    bool keeps_all;       /* one of its constraints has a comment, or competes for a name */
    bool spoils_tree;     /* it gets a NOT NULL later, which those below it count as inherited */
    uint32_t constraints; /* how many it has */
} Member;

typedef struct Deferral {
    Edit *edit;
    bool named_not_null;
    Member *members; /* by relation */
    Map identities;  /* by table and column */
    Map of_parents;  /* by table, and a column's name or a check's text */
    TableText text;  /* of the table that was read last */
    Buf key;

    /* For the next entry to add. */
    Buf marks;
    Buf not_nulls;
    IndexVec tables;
} Deferral;

static Member *member_of(const Deferral *deferral, const Relation *table)
{
    return &deferral->members[relations_index(&deferral->edit->relations, table)];
}

static Span key_of(Deferral *deferral, const Relation *table, Span text)
{
    buf_truncate(&deferral->key, 0);
    buf_format(&deferral->key, "%" PRIu32 " %.*s", table->entry->id, SPAN_ARGS(text));
    return buf_span(&deferral->key);
}

static bool is_inherited(Deferral *deferral, const Relation *table, Span text)
{
    return table->parent != NULL &&
           map_get(&deferral->of_parents, key_of(deferral, table->parent, text)) != MAP_NONE;
}

static bool has_not_null_row(const Deferral *deferral, const ColumnText *column)
{
    return deferral->named_not_null && column->not_null.length > 0;
}

/* An identity and a comment are added before the attachments, and need their constraint. */
static void note_statement(Deferral *deferral, Cursor cursor)
{
    Relations *relations = &deferral->edit->relations;
    Relation *table;
    Span names[3];

    if (sql_take(&cursor, "COMMENT ON CONSTRAINT %i ON %q", names)) {
        if ((table = relations_named(relations, names[1])) != NULL)
            member_of(deferral, table)->keeps_all = true;
    } else if (sql_seek(&cursor, "%q ALTER COLUMN %i ADD", names)) {
        if ((table = relations_named(relations, names[0])) != NULL)
            *map_slot(&deferral->identities, key_of(deferral, table, names[1])) = 1;
    } else if (sql_seek(&cursor, "%q ADD", names) && sql_seek(&cursor, "NOT NULL", NULL)) {
        if ((table = relations_named(relations, names[0])) != NULL)
            member_of(deferral, table)->spoils_tree = true;
    }
}

static void find_obstacles(Deferral *deferral)
{
    const Archive *archive = deferral->edit->archive;
    Script *script = &deferral->text.script;
    bool *contested = deferral->named_not_null ? names_find_order_dependent(archive) : NULL;

    vec_each (table, &deferral->edit->relations.all)
        member_of(deferral, table)->keeps_all =
            contested != NULL && contested[archive_position(archive, table->entry)];
    vec_each (entry, &archive->entries) {
        if ((text_is(entry->desc, "SEQUENCE") && strstr(entry->defn, "GENERATED") != NULL) ||
            (text_is(entry->desc, "CONSTRAINT") && strstr(entry->defn, "NOT NULL") != NULL) ||
            (text_is(entry->desc, "COMMENT") && text_starts_with(entry->tag, "CONSTRAINT ") &&
             archive_position(archive, entry) < deferral->edit->place)) {
            script_parse(script, entry->defn, archive->standard_strings);
            vec_each (statement, &script->statements)
                note_statement(deferral, statement->tokens);
        }
    }
    free(contested);
}

/* Returns whether the table's parent has it too. */
static bool note_constraint(Deferral *deferral, const Relation *table, Span text)
{
    member_of(deferral, table)->constraints++;
    if (table->first_child != NULL)
        *map_slot(&deferral->of_parents, key_of(deferral, table, text)) = 1;
    return is_inherited(deferral, table, text);
}

static bool can_defer(Deferral *deferral, const Relation *root)
{
    TableText *text = &deferral->text;
    bool any = false;

    for (const Relation *table = root; table; table = relations_next_below(root, table)) {
        uint32_t inherited = 0;

        if (member_of(deferral, table)->spoils_tree ||
            !table_text_read(text, deferral->edit->archive, table->entry) || text->has_options)
            return false;
        vec_each (column, &text->columns)
            if (has_not_null_row(deferral, column))
                inherited += note_constraint(deferral, table, column->name);
        vec_each (check, &text->checks)
            inherited += note_constraint(deferral, table, check->whole);
        if (table != root && inherited != member_of(deferral, table->parent)->constraints)
            return false;
        any |= member_of(deferral, table)->constraints > 0;
    }
    return any;
}

static void end_entry(Deferral *deferral)
{
    Buf sql = {0};

    if (deferral->marks.length > 0)
        buf_format(&sql, MARK_CONSTRAINTS, deferral->marks.data);
    if (deferral->not_nulls.length > 0)
        buf_format(&sql, ADD_NOT_NULLS, deferral->not_nulls.data);
    if (sql.length > 0)
        edit_add_entry(deferral->edit, "PARTITION CONSTRAINTS", sql.data, deferral->tables.items,
                       deferral->tables.count);
    buf_truncate(&deferral->marks, 0);
    buf_truncate(&deferral->not_nulls, 0);
    deferral->tables.count = 0;
    buf_free(&sql);
}

static void add_row(Buf *rows, const Relation *table, size_t number, const Buf *name,
                    bool inherited)
{
    buf_separate(rows, ",");
    buf_format(rows, "('%" PRIu32 "'::oid,%zu,", table->entry->oid, number);
    quote_literal(rows, buf_span(name));
    buf_format(rows, ",%d)", inherited);
}

/* Each of these two returns whether the table keeps the constraint for now. */
static bool defer_not_null(Deferral *deferral, const Relation *table, const ColumnText *column)
{
    bool named = column->not_null_name.length > 0;
    Buf name = {0};

    if (!named)
        buf_format(&name, "%s_", table->entry->tag);
    sql_decode_name(&name, named ? column->not_null_name : column->name);
    buf_add_text(&name, named ? "" : NOT_NULL_SUFFIX);

    bool kept = member_of(deferral, table)->keeps_all ||
                (!named && names_longest_length(buf_span(&name)) > NAME_LIMIT) ||
                map_get(&deferral->identities, key_of(deferral, table, column->name)) != MAP_NONE;
    add_row(kept ? &deferral->marks : &deferral->not_nulls, table,
            (size_t)(column - deferral->text.columns.items) + 1, kept ? &(Buf){0} : &name,
            is_inherited(deferral, table, column->name));
    if (!kept)
        edit_replace(deferral->edit, table, column->not_null, "");
    buf_free(&name);
    return kept;
}

/* As NOT VALID it is neither evaluated nor tried on the empty table, just as in CREATE TABLE. */
static bool defer_check(Deferral *deferral, const Relation *table, const CheckText *check,
                        Buf *clauses)
{
    bool kept = member_of(deferral, table)->keeps_all || table->first_child != NULL ||
                !text_is(table->entry->desc, "TABLE");
    Buf name = {0};

    sql_decode_name(&name, check->name);
    add_row(&deferral->marks, table, 0, &name, is_inherited(deferral, table, check->whole));
    if (!kept) {
        buf_separate(clauses, ",");
        buf_format(clauses, " ADD %.*s NOT VALID", SPAN_ARGS(check->whole));
        edit_replace(deferral->edit, table, check->with_comma, "");
    }
    buf_free(&name);
    return kept;
}

static void add_checks(Edit *edit, const Relation *table, const char *clauses)
{
    Buf sql = {0};

    buf_add_text(&sql, "ALTER TABLE ONLY ");
    quote_qualified(&sql, table->entry->schema, table->entry->tag);
    buf_format(&sql, "%s;\n", clauses);

    ArchiveEntry *entry = edit_add_entry(edit, "CHECKS OF TABLE", sql.data, &table->entry->id, 1);
    entry->schema = table->entry->schema;
    entry->tag = table->entry->tag;
    buf_free(&sql);
}

static void defer_table(Deferral *deferral, const Relation *table)
{
    Edit *edit = deferral->edit;
    TableText *text = &deferral->text;
    bool keeps = false;
    Buf clauses = {0};
    Buf hiding = {0};

    (void)!table_text_read(text, edit->archive, table->entry);
    vec_each (column, &text->columns)
        if (has_not_null_row(deferral, column))
            keeps |= defer_not_null(deferral, table, column);
    vec_each (check, &text->checks)
        keeps |= defer_check(deferral, table, check, &clauses);
    vec_each (statement, &text->script.statements)
        if (sql_take(&statement->tokens,
                     "UPDATE pg_catalog.pg_constraint SET conislocal = false WHERE contype = 'n'",
                     NULL))
            edit_replace(edit, table, statement->text, "");
    if (keeps && table->first_child != NULL)
        buf_format(&hiding,
                   "UPDATE pg_catalog.pg_constraint SET connoinherit = true"
                   " WHERE conrelid = '%" PRIu32 "';\n",
                   table->entry->oid);
    edit_end(edit, table, buf_text(&hiding));
    if (clauses.length > 0)
        add_checks(edit, table, clauses.data);
    vec_push(&deferral->tables, table->entry->id);
    if (deferral->marks.length + deferral->not_nulls.length >= ROWS_BYTES)
        end_entry(deferral);
    buf_free(&clauses);
    buf_free(&hiding);
}

/* Leaves and parents get separate entries, since one that owns a parent waits for all below it. */
static void defer_tables(Deferral *deferral, const IndexVec *roots, bool parents)
{
    vec_each (index, roots) {
        const Relation *root = &deferral->edit->relations.all.items[*index];

        for (const Relation *table = root; table; table = relations_next_below(root, table))
            if ((table->first_child != NULL) == parents)
                defer_table(deferral, table);
    }
    end_entry(deferral);
}

void partition_constraints_edit(Edit *edit)
{
    Relations *relations = &edit->relations;
    IndexVec roots = {0};

    if (archive_first(edit->archive, "TABLE ATTACH") == NULL)
        return;

    Deferral deferral = {.edit = edit,
                         .named_not_null = major_has(edit->major, FEATURE_NAMED_NOT_NULL),
                         .members = mem_alloc(relations->all.count, sizeof(Member))};
    find_obstacles(&deferral);
    vec_each (root, &relations->all)
        if (root->parent == NULL && root->first_child != NULL && can_defer(&deferral, root))
            vec_push(&roots, (uint32_t)relations_index(relations, root));
    defer_tables(&deferral, &roots, false);
    defer_tables(&deferral, &roots, true);

    free(roots.items);
    free(deferral.members);
    map_free(&deferral.identities);
    map_free(&deferral.of_parents);
    table_text_free(&deferral.text);
    buf_free(&deferral.key);
    buf_free(&deferral.marks);
    buf_free(&deferral.not_nulls);
    free(deferral.tables.items);
}
