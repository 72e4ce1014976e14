#include "stage/values.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/copy_text.h"
#include "base/page.h"
#include "base/sql.h"
#include "plan/session.h"

/* The first field of a row. */
#define ROW_ENCODING "e"
#define ROW_INCOMPLETE "x"
#define ROW_RELATION "r" /* its OID, its file number and, for a sequence, its state in hex */
#define ROW_SQL "s"

#define ENTRY_BYTES ((size_t)32 * 1024)

/* A checkpoint must have written the sequence's page, from which its row is read. */
static void query_relations(const char *catalogs, const char *sequences, Buf *out)
{
    buf_format(out,
               "COPY (SELECT '" ROW_RELATION "', oid, relfilenode,"
               " encode(substr(state, 1, 8) || substr(state, %d), 'hex')"
               " FROM (SELECT oid, relfilenode, CASE WHEN relkind = 'S' AND %s THEN"
               " pg_read_binary_file(pg_relation_filepath(oid), " SQL_SETTING(
                   "block_size") " - %zu, %d) END AS state"
                                 " FROM pg_class WHERE relfilenode <> 0 AND relpersistence <> 't'"
                                 " AND (oid >= " SQL_FIRST_USER_OID
                                 " OR oid IN (%s)) OFFSET 0) r) TO STDOUT;\n",
               PAGE_SEQUENCE_ROW, sequences, page_sequence_offset(PAGE_SEQUENCE_ROW),
               PAGE_SEQUENCE_ROW, catalogs);
}

/* Only the checkpoint of a shutdown writes an unlogged sequence. */
void values_query_staged(Buf *out)
{
    buf_add_text(out, "CHECKPOINT;");
    query_relations(MAJOR_OBJECT_CATALOGS, "relpersistence = 'p'", out);
}

static void query_frozen(const char *catalogs, Buf *out)
{
    buf_format(
        out,
        "COPY (SELECT '" ROW_SQL
        "', format('UPDATE pg_class SET relfrozenxid = x, relminmxid = m FROM ROWS FROM"
        " (unnest(%%L::oid[]), unnest(%%L::xid[]), unnest(%%L::xid[])) v (o, x, m) WHERE oid = o;',"
        " array_agg(oid), array_agg(relfrozenxid), array_agg(relminmxid))"
        " FROM (SELECT oid, relfrozenxid, relminmxid, row_number() OVER () / 1000 AS part FROM pg_class"
        " WHERE relkind IN ('r', 'm', 't') AND relpersistence <> 't'"
        " AND (oid >= " SQL_FIRST_USER_OID " OR oid IN (%s))) r GROUP BY part"
        " UNION ALL SELECT '" ROW_SQL
        "', format('UPDATE pg_database SET datfrozenxid = %%L, datminmxid = %%L,"
        " datconnlimit = %%L WHERE oid = %%L;', datfrozenxid, datminmxid, datconnlimit, oid)"
        " FROM pg_database WHERE datname = current_database()) TO STDOUT;\n",
        catalogs);
}

/*
 * Stock's commands rebuild a list of privileges as it was if the owner has its own, first in the
 * list, and has granted all others.  Any other list, and any label, is left to pg_dump.
 */
static const char unusual_objects[] =
    "COPY (SELECT '" ROW_INCOMPLETE "' WHERE EXISTS (SELECT FROM pg_seclabel"
    " WHERE classoid = 'pg_largeobject'::regclass) OR EXISTS (SELECT FROM (SELECT DISTINCT lomowner, lomacl"
    " FROM pg_largeobject_metadata WHERE lomacl IS NOT NULL) lists WHERE CASE"
    " WHEN lomacl[1] = (acldefault('L', lomowner))[1]"
    " THEN EXISTS (SELECT FROM aclexplode(lomacl) WHERE grantor <> lomowner) ELSE true END)) TO STDOUT;\n";

/* Before 19, stock restores no list that only spells out the default. */
static void query_large_objects(const ValuesScope *scope, Buf *out)
{
    bool transferred = major_transfers_object_metadata(scope->old_major, scope->new_major);

    buf_add_text(out, unusual_objects);
    buf_format(
        out,
        "COPY (SELECT '" ROW_SQL "', format('WITH objects AS (SELECT unnest(%%1$L::oid[]) AS oid)%s"
        " INSERT INTO pg_shdepend SELECT %%4$L, ''2613'', oid, 0, ''1260'', role, sort FROM objects,"
        " (SELECT %%2$L::oid, ''o''::\"char\" UNION SELECT grantee, ''a'' FROM aclexplode(%%3$L::aclitem[])"
        " WHERE grantee <> %%2$L) r (role, sort) WHERE role >= ''" SQL_FIRST_UNPINNED "'';',"
        " array_agg(oid), lomowner, %s, " SQL_THIS_DATABASE ")"
        " FROM (SELECT *, row_number() OVER () / 10000 AS part FROM pg_largeobject_metadata) m"
        " GROUP BY lomowner, lomacl, part"
        " UNION ALL SELECT '" ROW_SQL
        "', format('INSERT INTO pg_description VALUES (%%L, %%L, 0, %%L);',"
        " objoid, classoid, description) FROM pg_description"
        " WHERE classoid = 'pg_largeobject'::regclass) TO STDOUT;\n",
        transferred ? ""
                    : ", made AS (INSERT INTO pg_largeobject_metadata"
                      " SELECT oid, %2$L, %3$L FROM objects)",
        major_has(scope->new_major, FEATURE_COPIES_LARGE_OBJECTS)
            ? "lomacl"
            : "nullif(lomacl, acldefault('L', lomowner))");
}

void values_query(const ValuesScope *scope, Buf *out)
{
    const char *catalogs = major_transferred_catalogs(scope->old_major, scope->new_major);

    session_for_facts(scope->old_major, out);
    buf_add_text(out, "COPY (SELECT '" ROW_ENCODING "', getdatabaseencoding()) TO STDOUT;\n");
    query_relations(catalogs, scope->sequences ? "true" : "false", out);
    query_frozen(catalogs, out);
    query_large_objects(scope, out);
}

/* Cuts off the rows up to the next one of that sort, and gives its further fields. */
static bool next_row(Span *rows, const char *sort, Span *fields)
{
    Span first;

    while (span_split(rows, '\n', fields))
        if (span_split(fields, '\t', &first) && span_is(first, sort))
            return true;
    return false;
}

bool values_are_complete(Span rows)
{
    Span fields;

    return !next_row(&rows, ROW_INCOMPLETE, &fields);
}

bool values_fit_encoding(Span rows, const Archive *archive)
{
    Span name;

    return next_row(&rows, ROW_ENCODING, &name) && span_is(name, archive->encoding);
}

typedef struct RelationRow {
    uint32_t oid;
    uint32_t file;
    Span state;
} RelationRow;

static bool next_relation(Span *rows, RelationRow *relation)
{
    uint64_t numbers[2];
    Span field;

    if (!next_row(rows, ROW_RELATION, &relation->state))
        return false;
    for (size_t i = 0; i < lengthof(numbers); i++)
        if (!span_split(&relation->state, '\t', &field) ||
            !span_to_uint(field, UINT32_MAX, &numbers[i]))
            return false;
    relation->oid = (uint32_t)numbers[0];
    relation->file = (uint32_t)numbers[1];
    return true;
}

/* The bytes are in this machine's order, as the server's are. */
static void add_sequence(const RelationRow *sequence, Buf *rows)
{
    unsigned char bytes[sizeof(int64_t) + 1] = {0};
    int64_t value;

    for (size_t i = 0; i < MIN_OF(sizeof(bytes), sequence->state.length / 2); i++) {
        char digits[] = {sequence->state.start[2 * i], sequence->state.start[2 * i + 1], '\0'};

        bytes[i] = (unsigned char)strtoul(digits, NULL, 16);
    }
    memcpy(&value, bytes, sizeof(value));
    buf_format(rows, "%s('%" PRIu32 "'::regclass,'%" PRId64 "'::int8,%s)",
               rows->length ? "," : "SELECT count(setval(column1, column2, column3)) FROM (VALUES ",
               sequence->oid, value, bytes[sizeof(value)] ? "true" : "false");
}

static void flush(Buf *sql, const char *ending, size_t least, Archive *out)
{
    if (sql->length <= least)
        return;
    buf_add_text(sql, ending);
    archive_add_own(out, "STAGED VALUES", sql->data);
    buf_truncate(sql, 0);
}

/* A sequence that stands where it stood is left alone.  The verification reads them all. */
void values_apply(Span staged, Span real, Renumberings *renumberings, Archive *out)
{
    VEC(RelationRow) earlier = {0};
    RelationRow row;
    Map by_oid = {0};
    Buf sql = {0};
    Span field;

    while (next_relation(&staged, &row)) {
        *map_slot(&by_oid, map_key(&row.oid)) = (uint32_t)earlier.count;
        vec_push(&earlier, row);
    }
    for (Span rows = real; earlier.items != NULL && next_relation(&rows, &row);) {
        uint32_t index = map_get(&by_oid, map_key(&row.oid));

        if (index == MAP_NONE)
            continue;
        if (earlier.items[index].file != row.file)
            vec_push(renumberings, ((Renumbering){row.oid, earlier.items[index].file, row.file}));
        if (!copy_text_is_null(row.state) && !span_equal(row.state, earlier.items[index].state))
            add_sequence(&row, &sql);
        flush(&sql, ") v;", ENTRY_BYTES, out);
    }
    flush(&sql, ") v;", 0, out);
    for (Span rows = real; next_row(&rows, ROW_SQL, &field);) {
        copy_text_decode(&sql, field);
        flush(&sql, "", ENTRY_BYTES, out);
    }
    flush(&sql, "", 0, out);
    free(earlier.items);
    map_free(&by_oid);
    buf_free(&sql);
}

bool values_collide(Span staged, const Renumberings *renumberings)
{
    Map taken = {0};
    RelationRow row;
    bool found = false;

    vec_each (each, renumberings)
        *map_slot(&taken, map_key(&each->real)) = 1;
    vec_each (each, renumberings)
        *map_slot(&taken, map_key(&each->staged)) = 0;
    while (!found && next_relation(&staged, &row))
        found = map_get(&taken, map_key(&row.file)) == 1;
    map_free(&taken);
    return found;
}
