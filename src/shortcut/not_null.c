/*
 * Before 18 a NOT NULL has no name, comment or option, so the rows that it becomes follow from
 * the table, the column, and whether the parent has one too.  Left as pg_dump wrote them are:
 *
 * - a tree in which any generated name would be cut short or numbered;
 * - a column that is an identity anywhere in its tree, because that is added before the attaches
 *   and needs the constraint.
 */
#include "shortcut/not_null.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/quote.h"
#include "plan/names.h"
#include "plan/relations.h"

#define ROWS_BYTES ((size_t)48 * 1024)

/* The archive's encoding need not be the server's, in which a character takes at most so much. */
#define LONGEST_CHARACTER 4

/* What CreateConstraintEntry() writes for a NOT NULL, with the counts that an attach leaves. */
#define ADD_CONSTRAINTS                                                                            \
    "WITH marked AS (UPDATE pg_catalog.pg_attribute SET attnotnull = true"                         \
    " FROM (VALUES %s) v(relation, attribute, name, parents)"                                      \
    " WHERE attrelid = relation AND attname = attribute::name"                                     \
    " RETURNING attrelid, attnum, name, parents),"                                                 \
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

typedef struct Column {
    Span name; /* as it is written */
    Span clause;
} Column;

typedef struct Deferral {
    Archive *archive;
    Relations relations;
    bool *contested; /* by entry */
    Map identities;  /* by root and column */
    Map constrained; /* by table and column */
    Buf key;

    /* Of the table that was read last. */
    Script script;
    VEC(Column) columns;

    /* For the next entry to add. */
    Buf rows;
    IndexVec tables;
    VEC(ArchiveEntry) added;
} Deferral;

static Span column_key(Deferral *deferral, const Relation *table, Span column)
{
    buf_truncate(&deferral->key, 0);
    buf_format(&deferral->key, "%zu ", relations_index(&deferral->relations, table));
    sql_decode_name(&deferral->key, column);
    return buf_span(&deferral->key);
}

static bool has_column(Deferral *deferral, const Map *map, const Relation *table, Span column)
{
    return table != NULL && map_get(map, column_key(deferral, table, column)) != MAP_NONE;
}

static void find_identities(Deferral *deferral)
{
    Span names[2];

    vec_each (entry, &deferral->archive->entries) {
        if (!text_is(entry->desc, "SEQUENCE") || strstr(entry->defn, "GENERATED") == NULL)
            continue;
        script_parse(&deferral->script, entry->defn, deferral->archive->standard_strings);
        vec_each (statement, &deferral->script.statements) {
            Relation *table = sql_seek(&statement->tokens, "%q ALTER COLUMN %i ADD", names)
                                  ? relations_named(&deferral->relations, names[0])
                                  : NULL;

            if (table != NULL)
                *map_slot(&deferral->identities,
                          column_key(deferral, relations_root(table), names[1])) = 1;
        }
    }
}

/* pg_dump writes the clause last but for a collation, and puts any IS NOT NULL in parentheses. */
static bool read_column(Deferral *deferral, Cursor element)
{
    Column column;

    if (sql_take(&element, "CONSTRAINT %i CHECK", NULL))
        return true;
    if (!sql_take(&element, "%i", &column.name))
        return false;
    if (!sql_seek(&element, "NOT NULL", NULL))
        return true;
    column.clause = sql_rest((Cursor){element.at - 2, element.at});
    vec_push(&deferral->columns, column);
    return !token_is(element.at - 3, "IS") &&
           (sql_take(&element, "%e", NULL) || sql_take(&element, "COLLATE %q %e", NULL));
}

/* Finds the table's NOT NULL columns.  False if its definition is not as expected. */
static bool read_table(Deferral *deferral, const Relation *table)
{
    size_t lists = 0;
    Cursor element;

    deferral->columns.count = 0;
    script_parse(&deferral->script, table->entry->defn, deferral->archive->standard_strings);
    vec_each (statement, &deferral->script.statements) {
        Cursor cursor = statement->tokens;

        if (!sql_take(&cursor, "CREATE", NULL) || !sql_seek(&cursor, "TABLE %q (", NULL))
            continue;
        lists++;
        while (sql_next_element(&cursor, &element))
            if (!read_column(deferral, element))
                return false;
    }
    return lists == 1 && table->entry->oid != 0;
}

static void write_name(const Relation *table, Span column, Buf *out)
{
    buf_truncate(out, 0);
    buf_format(out, "%s_", table->entry->tag);
    sql_decode_name(out, column);
    buf_add_text(out, NOT_NULL_SUFFIX);
}

static bool is_name_whole(Deferral *deferral, const Relation *table, Span column)
{
    size_t length = 0;

    write_name(table, column, &deferral->key);
    for (const char *p = deferral->key.data; *p != '\0'; p++)
        length += (*p & 0x80) ? LONGEST_CHARACTER : 1;
    return length <= NAME_LIMIT;
}

static bool can_defer(Deferral *deferral, const Relation *root)
{
    for (const Relation *table = root; table; table = relations_next_below(root, table)) {
        /* A check of the table itself may have taken the name, which no claim shows. */
        if (deferral->contested[table->entry - deferral->archive->entries.items] ||
            strstr(table->entry->defn, NOT_NULL_SUFFIX) != NULL || !read_table(deferral, table))
            return false;
        vec_each (column, &deferral->columns) {
            if (!is_name_whole(deferral, table, column->name))
                return false;
            *map_slot(&deferral->constrained, column_key(deferral, table, column->name)) = 1;
        }
    }
    return true;
}

static void end_entry(Deferral *deferral)
{
    Arena *strings = &deferral->archive->strings;
    size_t bytes = deferral->tables.count * sizeof(uint32_t);

    if (deferral->tables.count == 0)
        return;

    ArchiveEntry entry = {
        .desc = "NOT NULL COLUMNS",
        .tag = "of partitioned tables",
        .defn = arena_format(strings, ADD_CONSTRAINTS, deferral->rows.data),
        .dependencies = memcpy(arena_alloc(strings, bytes), deferral->tables.items, bytes),
        .dependency_count = (uint32_t)deferral->tables.count,
        .id = ARCHIVE_FIRST_OWN_ID + (uint32_t)deferral->added.count,
        .section = SECTION_PRE_DATA,
    };
    vec_push(&deferral->added, entry);
    buf_truncate(&deferral->rows, 0);
    deferral->tables.count = 0;
}

static void add_row(Deferral *deferral, const Relation *table, Span column)
{
    Buf *rows = &deferral->rows;
    Buf name = {0};

    buf_separate(rows, ",");
    buf_format(rows, "('%" PRIu32 "'::oid,", table->entry->oid);
    sql_decode_name(&name, column);
    quote_literal(rows, buf_span(&name));
    buf_add_char(rows, ',');
    write_name(table, column, &name);
    quote_literal(rows, buf_span(&name));
    buf_format(rows, ",%d)", has_column(deferral, &deferral->constrained, table->parent, column));
    buf_free(&name);
}

static void cut(Buf *kept, const char **rest, Span part)
{
    buf_add(kept, *rest, (size_t)(part.start - *rest));
    *rest = part.start + part.length;
}

static void defer_table(Deferral *deferral, const Relation *root, const Relation *table)
{
    Archive *archive = deferral->archive;
    ArchiveEntry *entry = &archive->entries.items[table->entry - archive->entries.items];
    const char *rest = entry->defn;
    Buf kept = {0};

    read_table(deferral, table);
    vec_each (column, &deferral->columns) {
        if (!has_column(deferral, &deferral->identities, root, column->name)) {
            add_row(deferral, table, column->name);
            cut(&kept, &rest, column->clause);
        }
    }
    if (rest == entry->defn)
        return;

    /* Both this and the attach mark as inherited just those constraints that the parent has. */
    vec_each (statement, &deferral->script.statements)
        if (sql_take(&statement->tokens,
                     "UPDATE pg_catalog.pg_constraint SET conislocal = false WHERE contype = 'n'",
                     NULL))
            cut(&kept, &rest, statement->text);
    buf_add_text(&kept, rest);
    entry->defn = arena_strdup(&archive->strings, kept.data);
    vec_push(&deferral->tables, entry->id);
    if (deferral->rows.length >= ROWS_BYTES)
        end_entry(deferral);
    buf_free(&kept);
}

/* Just after the last attach; or 0 if there is none, or a key or an index precedes it. */
static size_t find_place(const Archive *archive)
{
    size_t place = 0;
    bool late = false;

    vec_each (entry, &archive->entries) {
        late |= entry->section == SECTION_POST_DATA;
        if (text_is(entry->desc, "TABLE ATTACH"))
            place = late ? 0 : (size_t)(entry - archive->entries.items) + 1;
    }
    return place;
}

void not_null_defer(Archive *archive, Major major)
{
    Major old_major = major_parse(archive->server_version);
    size_t place =
        major_has(major, FEATURE_NAMED_NOT_NULL) && !major_has(old_major, FEATURE_NAMED_NOT_NULL)
            ? find_place(archive)
            : 0;
    Deferral deferral = {.archive = archive};

    if (place == 0 || old_major == 0)
        return;
    relations_build(&deferral.relations, archive);
    deferral.contested = names_find_contested_not_null(archive);
    find_identities(&deferral);

    /* Parents come first, because the plan lets no entry own what lies above its first table. */
    vec_each (root, &deferral.relations.all)
        if (root->parent == NULL && root->first_child != NULL && can_defer(&deferral, root))
            for (const Relation *table = root; table; table = relations_next_below(root, table))
                defer_table(&deferral, root, table);
    end_entry(&deferral);
    relations_free(&deferral.relations);
    archive_insert(archive, place, deferral.added.items, deferral.added.count);

    free(deferral.contested);
    map_free(&deferral.identities);
    map_free(&deferral.constrained);
    buf_free(&deferral.key);
    script_free(&deferral.script);
    free(deferral.columns.items);
    buf_free(&deferral.rows);
    free(deferral.tables.items);
    free(deferral.added.items);
}
