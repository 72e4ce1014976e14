#include "shortcut/carried_statistics.h"

#include "base/sql.h"
#include "shortcut/statistics_rows.h"

#define SLOTS 5
#define DEFAULT_COLLATION "'100'::oid"

/* A hash index stores its codes, though its operator class does not say so. */
#define STORES_OTHER_TYPE "coalesce(opckeytype <> '0' OR opcmethod = '405', false)"

static const char *const head_types[] = {"oid", "int2", "bool", "float4", "int4", "float4"};

enum {
    SLOT_KIND,
    SLOT_OPERATOR,
    SLOT_COLLATION,
    SLOT_NUMBERS,
    SLOT_VALUES,
    SLOT_TYPE,
    SLOT_FIELDS
};

static const char *const slot_types[SLOT_FIELDS] = {"int2",     "regoperator", "oid",
                                                    "float4[]", "text",        "regtype"};

/* Each domain with the type at the end of its chain.  Reading that runs none of its checks. */
static const char base_types[] =
    "WITH RECURSIVE chain (id, base) AS (SELECT oid, typbasetype FROM pg_type WHERE typtype = 'd'"
    " UNION ALL SELECT id, typbasetype FROM chain JOIN pg_type ON oid = base AND typtype = 'd'),"
    " bases AS (SELECT id, base FROM chain JOIN pg_type ON oid = base AND typtype <> 'd') ";

/*
 * No function tells the type of a slot's values, so it follows from the slot's kind as it does in
 * ANALYZE.  An index may store another type than its expression has; then the array's binary form
 * tells, whose third word is that type.
 */
static void add_type(Major old_major, int slot, Buf *out)
{
    buf_format(out, "CASE WHEN stavalues%d IS NULL THEN NULL WHEN " STORES_OTHER_TYPE " THEN (",
               slot);
    for (int byte = 0; byte < 4; byte++)
        buf_format(out, "%sget_byte(array_send(stavalues%d), %d)::int8 * %d", byte ? " + " : "",
                   slot, 8 + byte, 1 << (24 - 8 * byte));
    buf_format(out,
               ")::oid ELSE CASE stakind%d WHEN 6 THEN 'float8'::regtype::oid"
               " WHEN 4 THEN coalesce(element.base, nullif(t.typelem, '0'), 'text'::regtype::oid)"
               " WHEN 7 THEN %s ELSE t.oid END END::regtype",
               slot,
               major_has(old_major, FEATURE_MULTIRANGES) ? "coalesce(rngtypid, t.oid)" : "t.oid");
}

/* NULL stands for the column's own collation, whose OID may change. */
static void add_collation(Major old_major, int slot, Buf *out)
{
    if (major_has(old_major, FEATURE_STATISTICS_COLLATIONS))
        buf_format(out, "CASE WHEN stacoll%d IN ('0', " DEFAULT_COLLATION ") THEN stacoll%d END",
                   slot, slot);
    else
        buf_format(out,
                   "CASE WHEN stakind%d NOT BETWEEN 1 AND 5 THEN '0' WHEN stakind%d = 4"
                   " AND t.oid = 'tsvector'::regtype::oid THEN " DEFAULT_COLLATION " END",
                   slot, slot);
}

void carried_statistics_export(Major old_major, const char *dumped, Buf *out)
{
    buf_format(
        out,
        "COPY (%s SELECT CASE WHEN i.indrelid IS NULL THEN '%c' ELSE '%c' END,"
        " coalesce(i.indrelid, starelid), starelid, staattnum, stainherit, stanullfrac, stawidth, stadistinct",
        base_types, STATISTICS_OF_TABLE_COLUMNS, STATISTICS_OF_INDEX_COLUMNS);
    for (int slot = 1; slot <= SLOTS; slot++) {
        buf_format(out, ", stakind%d, nullif(staop%d, '0')::regoperator, ", slot, slot);
        add_collation(old_major, slot, out);
        buf_format(out, ", stanumbers%d, stavalues%d, ", slot, slot);
        add_type(old_major, slot, out);
    }
    buf_format(
        out,
        " FROM pg_statistic JOIN pg_attribute ON attrelid = starelid AND attnum = staattnum"
        " LEFT JOIN bases own ON own.id = atttypid JOIN pg_type t ON t.oid = coalesce(own.base, atttypid)"
        " LEFT JOIN bases element ON element.id = t.typelem %s"
        " LEFT JOIN pg_index i ON i.indexrelid = starelid"
        " LEFT JOIN pg_opclass o ON o.oid = indclass[staattnum - 1]"
        " LEFT JOIN pg_type indexed ON indexed.oid = opcintype"
        " WHERE starelid >= " SQL_FIRST_USER_OID " AND attrelid >= " SQL_FIRST_USER_OID
        " AND NOT attisdropped AND starelid IN (%s) AND (NOT " STORES_OTHER_TYPE
        " OR (indexed.typsend::oid <> '0' OR indexed.typtype = 'p') AND NOT EXISTS (SELECT FROM pg_type unsent"
        " WHERE unsent.typtype = 'b' AND unsent.typsend::oid = '0' AND unsent.typarray <> '0' AND indexprs::text"
        " ~ concat('(type|typeid) (', unsent.oid, '|', unsent.typarray, ') '))) ORDER BY 1, 2) TO STDOUT;\n",
        major_has(old_major, FEATURE_MULTIRANGES) ? "LEFT JOIN pg_range ON rngmultitypid = t.oid"
                                                  : "",
        dumped);
}

/* The number of a slot's field among the columns of the VALUES list. */
static size_t column_of(size_t slot, size_t field)
{
    return lengthof(head_types) + slot * SLOT_FIELDS + field + 1;
}

void carried_statistics_import(Span rows, Buf *out)
{
    const char *types[lengthof(head_types) + (size_t)SLOTS * SLOT_FIELDS];

    for (size_t i = 0; i < lengthof(types); i++)
        types[i] = i < lengthof(head_types) ? head_types[i]
                                            : slot_types[(i - lengthof(head_types)) % SLOT_FIELDS];
    buf_add_text(
        out,
        "INSERT INTO pg_catalog.pg_statistic SELECT column1, column2, column3, column4, column5, column6");
    for (size_t slot = 0; slot < SLOTS; slot++)
        buf_format(out, ", column%zu", column_of(slot, SLOT_KIND));
    for (size_t slot = 0; slot < SLOTS; slot++)
        buf_format(out, ", coalesce(column%zu::oid, '0')", column_of(slot, SLOT_OPERATOR));
    for (size_t slot = 0; slot < SLOTS; slot++)
        buf_format(out, ", coalesce(column%zu, attcollation)", column_of(slot, SLOT_COLLATION));
    for (size_t slot = 0; slot < SLOTS; slot++)
        buf_format(out, ", column%zu", column_of(slot, SLOT_NUMBERS));
    for (size_t slot = 0; slot < SLOTS; slot++)
        buf_format(out, ", array_in(textout(column%zu), column%zu::oid, -1)",
                   column_of(slot, SLOT_VALUES), column_of(slot, SLOT_TYPE));
    buf_add_text(out, " FROM ");
    statistics_rows_as_values(rows, 2, types, lengthof(types), out);
    buf_add_text(out,
                 " JOIN pg_catalog.pg_attribute ON attrelid = column1 AND attnum = column2;\n");
}
