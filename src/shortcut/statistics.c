#include "shortcut/statistics.h"

#include "base/copy_text.h"
#include "base/quote.h"

#define SLOTS 5
#define KINDS "'r', 'p', 'm', 'f', 'i', 'I'"

/* An argument of pg_restore_attribute_stats(), and where pg_stats takes it from. */
typedef struct Argument {
    const char *name;
    const char *type;
    const char *source;    /* an expression, or with "kind" the name of a slot's column */
    const char *subscript; /* of that column */
    int kind;              /* of the slot */
    int since;             /* the first version whose pg_stats shows it */
} Argument;

static const Argument arguments[] = {
    {"schemaname", "text", "n.nspname", "", 0, 0},
    {"relname", "text", "c.relname", "", 0, 0},
    {"attnum", "int2", "staattnum", "", 0, 0},
    {"inherited", "bool", "stainherit", "", 0, 0},
    {"null_frac", "float4", "stanullfrac", "", 0, 0},
    {"avg_width", "int4", "stawidth", "", 0, 0},
    {"n_distinct", "float4", "stadistinct", "", 0, 0},
    {"most_common_vals", "text", "stavalues", "", 1, 0},
    {"most_common_freqs", "float4[]", "stanumbers", "", 1, 0},
    {"histogram_bounds", "text", "stavalues", "", 2, 0},
    {"correlation", "float4", "stanumbers", "[1]", 3, 0},
    {"most_common_elems", "text", "stavalues", "", 4, 0},
    {"most_common_elem_freqs", "float4[]", "stanumbers", "", 4, 0},
    {"elem_count_histogram", "float4[]", "stanumbers", "", 5, 0},
    {"range_length_histogram", "text", "stavalues", "", 6, 170000},
    {"range_empty_frac", "float4", "stanumbers", "[1]", 6, 170000},
    {"range_bounds_histogram", "text", "stavalues", "", 7, 170000},
};

/* One query gives both sections, because in a small database planning it is most of its cost. */
static void export_columns(int old_version, const char *dumped, Buf *out)
{
    buf_format(out,
               "COPY (SELECT CASE WHEN i.indrelid IS NULL THEN '%c' ELSE '%c' END,"
               " coalesce(i.indrelid, c.oid)",
               STATISTICS_OF_TABLE_COLUMNS, STATISTICS_OF_INDEX_COLUMNS);
    for (const Argument *a = arguments; a < arguments + lengthof(arguments); a++) {
        if (old_version < a->since)
            continue;
        buf_format(out, ", %s", a->kind ? "CASE" : a->source);
        for (int slot = 1; a->kind && slot <= SLOTS; slot++)
            buf_format(out, " WHEN stakind%d = %d THEN %s%d%s", slot, a->kind, a->source, slot,
                       a->subscript);
        buf_add_text(out, a->kind ? " END" : "");
    }
    buf_format(out,
               " FROM pg_statistic JOIN pg_class c ON c.oid = starelid"
               " JOIN pg_namespace n ON n.oid = c.relnamespace"
               " JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = staattnum"
               " LEFT JOIN pg_index i ON i.indexrelid = c.oid"
               " WHERE starelid >= 16384 AND a.attrelid >= 16384 AND NOT a.attisdropped"
               " AND c.relkind IN (" KINDS ") AND c.oid IN (%s) ORDER BY 1, 2) TO STDOUT;\n",
               dumped);
}

void statistics_export(int old_version, const char *dumped, Buf *out)
{
    export_columns(old_version, dumped, out);

    /* Before 14, zero rows also meant "unknown", and pg_dump takes it for that. */
    buf_format(out,
               "COPY (SELECT '%c', oid, relpages, %s, relallvisible, %s FROM pg_class"
               " WHERE relkind IN (" KINDS ") AND oid IN (%s)"
               " ORDER BY 2) TO STDOUT;\n",
               STATISTICS_OF_RELATIONS,
               old_version < 140000 ? "CASE WHEN reltuples = '0' THEN '-1' ELSE reltuples END"
                                    : "reltuples",
               old_version >= 180000 ? "relallfrozen" : "0", dumped);
}

/* The first row gives the columns their types, so that no value passes through a cast. */
static void add_values(Span rows, size_t skipped_fields, const char *const *types, size_t columns,
                       Buf *out)
{
    Buf value = {0};
    Span line;
    Span field;

    buf_add_text(out, "(VALUES ");
    for (bool first = true; span_split(&rows, '\n', &line) && line.length > 0; first = false) {
        buf_add_text(out, first ? "(" : ",\n(");
        for (size_t i = 0; i < skipped_fields; i++)
            span_split(&line, '\t', &field);
        for (size_t i = 0; i < columns && span_split(&line, '\t', &field); i++) {
            buf_add_text(out, i > 0 ? "," : "");
            buf_truncate(&value, 0);
            copy_text_decode(&value, field);
            if (copy_text_is_null(field))
                buf_add_text(out, "NULL");
            else
                quote_literal(out, buf_span(&value));
            if (first)
                buf_format(out, "::%s", types[i]);
        }
        buf_add_char(out, ')');
    }
    buf_add_text(out, ") v");
    buf_free(&value);
}

/* pg_restore_relation_stats() makes this same update, one relation at a time. */
static void import_relations(Span rows, Buf *out)
{
    static const char *const types[] = {"oid", "int4", "float4", "int4", "int4"};

    buf_add_text(out, "UPDATE pg_catalog.pg_class SET"
                      " (relpages, reltuples, relallvisible, relallfrozen) ="
                      " (column2, column3, column4, column5) FROM ");
    add_values(rows, 1, types, lengthof(types), out);
    buf_add_text(out, " WHERE oid = column1 AND"
                      " (relpages, reltuples, relallvisible, relallfrozen) <>"
                      " (column2, column3, column4, column5);\n");
}

void statistics_import(int old_version, char section, Span rows, Buf *out)
{
    const char *types[lengthof(arguments)];
    size_t count = 0;

    if (section == STATISTICS_OF_RELATIONS) {
        import_relations(rows, out);
        return;
    }

    /* The function ignores an argument whose value is NULL, as if pg_dump had left it out. */
    buf_format(out, "SELECT pg_catalog.count(pg_catalog.pg_restore_attribute_stats('version', %d",
               old_version);
    for (; count < lengthof(arguments) && arguments[count].since <= old_version; count++) {
        types[count] = arguments[count].type;
        buf_format(out, ", '%s', column%zu", arguments[count].name, count + 1);
    }
    buf_add_text(out, ")) FROM ");
    add_values(rows, 2, types, count, out);
    buf_add_text(out, ";\n");
}
