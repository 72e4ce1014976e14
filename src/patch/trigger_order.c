#include "patch/trigger_order.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/*
 * A partition's key may be reached both by its own entry and through its parent's.  A name is
 * unique on its table, so each is first taken with a mark at its end.
 */
static const char renaming[] =
    ") v (relation, name, place) JOIN pg_constraint c ON conrelid = relation AND contypid = '0'"
    " AND conname = name UNION ALL SELECT c.oid, place FROM ranked r JOIN pg_constraint c"
    " ON conparentid = r.oid AND contype = 'f'),"
    " placed AS (SELECT oid, tgrelid, tgname, stem,"
    " row_number() OVER (PARTITION BY tgrelid, stem ORDER BY place, oid) AS wanted,"
    " row_number() OVER (PARTITION BY tgrelid, stem ORDER BY length(tgname), tgname) AS found"
    " FROM (SELECT t.oid, tgrelid, tgname, rtrim(tgname, '0123456789') AS stem, place"
    " FROM pg_trigger t JOIN (SELECT oid, min(place) AS place FROM ranked GROUP BY 1) r"
    " ON tgconstraint = r.oid WHERE tgisinternal) t)"
    " UPDATE pg_trigger t SET tgname = concat(b.tgname, '~') FROM placed a JOIN placed b"
    " ON (b.tgrelid, b.stem, b.found) = (a.tgrelid, a.stem, a.wanted)"
    " WHERE t.oid = a.oid AND a.wanted <> a.found;\n"
    "UPDATE pg_trigger SET tgname = rtrim(tgname, '~') WHERE tgisinternal AND tgname LIKE '%~';\n";

static bool *flag_of_tree(const SchemaMap *map, bool *flags, Relation *relation)
{
    return &flags[relations_index(&map->relations, relations_root(relation))];
}

static void add_row(const SchemaMap *map, const ArchiveEntry *entry, Span name, Buf *rows)
{
    buf_separate(rows, ",");
    buf_format(rows, "('%" PRIu32 "'::oid,", schema_map_home(map, entry)->entry->oid);
    sql_name_as_literal(rows, name);
    buf_format(rows, "::name,%" PRIu32 ")", archive_position(map->archive, entry));
}

static bool is_deferrable_index(const ArchiveEntry *entry)
{
    return text_is(entry->desc, "CONSTRAINT") && strstr(entry->defn, " DEFERRABLE") != NULL;
}

static void add_deferrable_index(const SchemaMap *map, const ArchiveEntry *entry, Buf *rows)
{
    Script script = {0};
    Span name;

    script_parse(&script, entry->defn, map->archive->standard_strings);
    vec_each (statement, &script.statements)
        if (sql_seek(&statement->tokens, "ADD CONSTRAINT %i", &name))
            add_row(map, entry, name, rows);
    script_free(&script);
}

void trigger_order_restore(Rework *rework, Buf *out)
{
    const SchemaMap *map = &rework->real;
    bool *disturbed = mem_alloc(map->relations.all.count, sizeof(bool));
    Buf rows = {0};

    vec_each (entry, &map->archive->entries) {
        Relation *home = schema_map_home(map, entry);

        if (home != NULL && rework_replays(rework, entry) &&
            (text_is(entry->desc, "TABLE ATTACH") || is_deferrable_index(entry)))
            *flag_of_tree(map, disturbed, home) = true;
    }
    vec_each (each, &map->keys) {
        if (rework_replays(rework, each->entry)) {
            *flag_of_tree(map, disturbed, each->key.table) = true;
            *flag_of_tree(map, disturbed, each->key.referenced) = true;
        }
    }
    vec_each (each, &map->keys)
        if (*flag_of_tree(map, disturbed, each->key.table) ||
            *flag_of_tree(map, disturbed, each->key.referenced))
            add_row(map, each->entry, each->key.name, &rows);
    vec_each (entry, &map->archive->entries) {
        Relation *home = schema_map_home(map, entry);

        if (home != NULL && *flag_of_tree(map, disturbed, home) && is_deferrable_index(entry))
            add_deferrable_index(map, entry, &rows);
    }
    if (rows.length > 0)
        buf_format(out, "WITH RECURSIVE ranked AS (SELECT c.oid, place FROM (VALUES %s%s",
                   rows.data, renaming);
    buf_free(&rows);
    free(disturbed);
}
