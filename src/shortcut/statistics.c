#include "shortcut/statistics.h"

#include "base/sql.h"
#include "shortcut/carried_statistics.h"

#define SLOTS 5
#define KINDS "'r', 'p', 'm', 'f', 'i', 'I'"

/* An argument of pg_restore_attribute_stats(), and where pg_stats takes it from. */
typedef struct Argument {
    const char *name;
    const char *type;
    const char *source;    /* an expression, or with "kind" the name of a slot's column */
    const char *subscript; /* of that column */
    int kind;              /* of the slot */
    Feature needs;         /* for pg_stats to show it */
} Argument;

static const Argument arguments[] = {
    {"schemaname", "text", "n.nspname", "", 0, FEATURE_NONE},
    {"relname", "text", "c.relname", "", 0, FEATURE_NONE},
    {"attnum", "int2", "staattnum", "", 0, FEATURE_NONE},
    {"inherited", "bool", "stainherit", "", 0, FEATURE_NONE},
    {"null_frac", "float4", "stanullfrac", "", 0, FEATURE_NONE},
    {"avg_width", "int4", "stawidth", "", 0, FEATURE_NONE},
    {"n_distinct", "float4", "stadistinct", "", 0, FEATURE_NONE},
    {"most_common_vals", "text", "stavalues", "", 1, FEATURE_NONE},
    {"most_common_freqs", "float4[]", "stanumbers", "", 1, FEATURE_NONE},
    {"histogram_bounds", "text", "stavalues", "", 2, FEATURE_NONE},
    {"correlation", "float4", "stanumbers", "[1]", 3, FEATURE_NONE},
    {"most_common_elems", "text", "stavalues", "", 4, FEATURE_NONE},
    {"most_common_elem_freqs", "float4[]", "stanumbers", "", 4, FEATURE_NONE},
    {"elem_count_histogram", "float4[]", "stanumbers", "", 5, FEATURE_NONE},
    {"range_length_histogram", "text", "stavalues", "", 6, FEATURE_RANGE_STATISTICS},
    {"range_empty_frac", "float4", "stanumbers", "[1]", 6, FEATURE_RANGE_STATISTICS},
    {"range_bounds_histogram", "text", "stavalues", "", 7, FEATURE_RANGE_STATISTICS},
};

/* The arguments before this one say which column is meant. */
#define FIRST_VALUE 4

/* "row" is what stands before the name of a column of pg_statistic. */
static void add_source(const Argument *a, const char *row, Buf *out)
{
    if (a->kind == 0) {
        buf_format(out, "%s%s", row, a->source);
        return;
    }
    buf_add_text(out, "CASE");
    for (int slot = 1; slot <= SLOTS; slot++)
        buf_format(out, " WHEN %sstakind%d = %d THEN %s%s%d%s", row, slot, a->kind, row, a->source,
                   slot, a->subscript);
    buf_add_text(out, " END");
}

/* One query gives both sections, because in a small database planning it is most of its cost. */
static void export_columns(Major old_major, const char *dumped, Buf *out)
{
    buf_format(out,
               "COPY (SELECT CASE WHEN i.indrelid IS NULL THEN '%c' ELSE '%c' END,"
               " coalesce(i.indrelid, c.oid)",
               STATISTICS_OF_TABLE_COLUMNS, STATISTICS_OF_INDEX_COLUMNS);
    for (const Argument *a = arguments; a < arguments + lengthof(arguments); a++) {
        if (!major_has(old_major, a->needs))
            continue;
        buf_add_text(out, ", ");
        add_source(a, "", out);
    }
    buf_format(out,
               " FROM pg_statistic JOIN pg_class c ON c.oid = starelid"
               " JOIN pg_namespace n ON n.oid = c.relnamespace"
               " JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = staattnum"
               " LEFT JOIN pg_index i ON i.indexrelid = c.oid"
               " WHERE starelid >= " SQL_FIRST_USER_OID " AND a.attrelid >= " SQL_FIRST_USER_OID
               " AND NOT a.attisdropped"
               " AND c.relkind IN (" KINDS ") AND c.oid IN (%s) ORDER BY 1, 2) TO STDOUT;\n",
               dumped);
}

void statistics_export(Major old_major, Major new_major, const char *dumped, Buf *out)
{
    (major_has(new_major, FEATURE_STATISTICS_TRANSFER)
         ? export_columns
         : carried_statistics_export)(old_major, dumped, out);

    /* Before 14, zero rows also meant "unknown", and pg_dump takes it for that. */
    buf_format(out,
               "COPY (SELECT '%c', oid, relpages, %s, relallvisible, %s FROM pg_class"
               " WHERE relkind IN (" KINDS ") AND oid IN (%s)"
               " ORDER BY 2) TO STDOUT;\n",
               STATISTICS_OF_RELATIONS,
               !major_has(old_major, FEATURE_UNKNOWN_ROW_COUNT)
                   ? "CASE WHEN reltuples = '0' THEN '-1' ELSE reltuples END"
                   : "reltuples",
               major_has(old_major, FEATURE_ALL_FROZEN_COUNT) ? "relallfrozen" : "0", dumped);
}

/* Before 19 these print as one JSON object, whose keys list the columns.  19 reads an array. */
static void add_items(Major old_major, const char *column, const char *pattern, const char *item,
                      Buf *out)
{
    const char *infix = major_has(old_major, FEATURE_EXTENDED_STATISTICS_DATA) ? "d" : "";

    if (major_has(old_major, FEATURE_EXTENDED_TRANSFER))
        buf_format(out, ", stxd%s", column);
    else
        buf_format(
            out,
            ", nullif(concat('[', regexp_replace(btrim(concat(stx%s%s), '{}'), '%s', '%s', 'g'), ']'), '[]')",
            infix, column, pattern, item);
}

/* One JSON object of strings for each expression, or a null where it has no statistics. */
static void add_expressions(Major old_major, Buf *out)
{
    buf_add_text(out, ", (SELECT jsonb_agg(nullif(jsonb_strip_nulls(jsonb_build_object(");
    for (const Argument *a = arguments + FIRST_VALUE; a < arguments + lengthof(arguments); a++) {
        if (a->needs != FEATURE_NONE && !major_has(old_major, FEATURE_EXTENDED_TRANSFER))
            continue;
        buf_format(out, "%s'%s', nullif(concat(", a > arguments + FIRST_VALUE ? ", " : "", a->name);
        add_source(a, "(stxdexpr[place]).", out);
        buf_add_text(out, "), '')");
    }
    buf_add_text(out, ")), '{}') ORDER BY place) FROM generate_subscripts(stxdexpr, 1) place)");
}

void statistics_export_extended(Major old_major, const char *dumped, Buf *out)
{
    static const char *const common[] = {"\"values\"", "frequency", "base_frequency"};
    bool has_data = major_has(old_major, FEATURE_EXTENDED_STATISTICS_DATA);

    if (!major_has(old_major, FEATURE_EXTENDED_STATISTICS))
        return;
    buf_format(out, "COPY (SELECT '%c', c.oid, n.nspname, c.relname, own.nspname, stxname, %s",
               STATISTICS_EXTENDED,
               major_has(old_major, FEATURE_INHERITED_STATISTICS) ? "stxdinherit" : "false");
    add_items(old_major, "ndistinct", "\"([^\"]+)\": ([^,]+)",
              "{\"attributes\": [\\1], \"ndistinct\": \\2}", out);
    add_items(old_major, "dependencies", "\"([^\"]+) => ([^\"]+)\": ([^,]+)",
              "{\"attributes\": [\\1], \"dependency\": \\2, \"degree\": \\3}", out);
    for (size_t i = 0; i < lengthof(common); i++) {
        if (has_data)
            buf_format(out,
                       ", (SELECT array_agg(%s ORDER BY index) FROM pg_mcv_list_items(stxdmcv))",
                       common[i]);
        else
            buf_add_text(out, ", NULL");
    }
    if (major_has(old_major, FEATURE_EXPRESSION_STATISTICS))
        add_expressions(old_major, out);
    else
        buf_add_text(out, ", NULL");
    buf_format(
        out,
        " FROM pg_statistic_ext s%s JOIN pg_class c ON c.oid = stxrelid"
        " JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_namespace own ON own.oid = stxnamespace"
        " WHERE own.nspname !~ '^pg_temp_' AND c.oid IN (%s) ORDER BY 2) TO STDOUT;\n",
        has_data ? " JOIN pg_statistic_ext_data ON stxoid = s.oid" : "", dumped);
}

/* pg_restore_relation_stats() makes this same update, one relation at a time. */
static void import_relations(Major new_major, Span rows, Buf *out)
{
    static const char *const types[] = {"oid", "int4", "float4", "int4", "int4"};
    bool all = major_has(new_major, FEATURE_ALL_FROZEN_COUNT);
    const char *columns = all ? "(relpages, reltuples, relallvisible, relallfrozen)"
                              : "(relpages, reltuples, relallvisible)";
    const char *values =
        all ? "(column2, column3, column4, column5)" : "(column2, column3, column4)";

    buf_format(out, "UPDATE pg_catalog.pg_class SET %s = %s FROM ", columns, values);
    statistics_rows_as_values(rows, 1, types, lengthof(types), out);
    buf_format(out, " WHERE oid = column1 AND %s <> %s;\n", columns, values);
}

/* In the order of the export's columns. */
static const Argument extended_arguments[] = {
    {.name = "schemaname", .type = "text"},
    {.name = "relname", .type = "text"},
    {.name = "statistics_schemaname", .type = "text"},
    {.name = "statistics_name", .type = "text"},
    {.name = "inherited", .type = "bool"},
    {.name = "n_distinct", .type = "pg_ndistinct"},
    {.name = "dependencies", .type = "pg_dependencies"},
    {.name = "most_common_vals", .type = "text[]"},
    {.name = "most_common_freqs", .type = "float8[]"},
    {.name = "most_common_base_freqs", .type = "float8[]"},
    {.name = "exprs", .type = "jsonb"},
};

void statistics_import(Major old_major, Major new_major, char section, Span rows, Buf *out)
{
    bool extended = section == STATISTICS_EXTENDED;
    const Argument *list = extended ? extended_arguments : arguments;
    size_t length = extended ? lengthof(extended_arguments) : lengthof(arguments);
    const char *types[lengthof(arguments)];
    size_t count = 0;

    if (section == STATISTICS_OF_RELATIONS) {
        import_relations(new_major, rows, out);
        return;
    }
    if (!major_has(new_major, FEATURE_STATISTICS_TRANSFER)) {
        carried_statistics_import(rows, out);
        return;
    }

    /* The function ignores an argument whose value is NULL, as if pg_dump had left it out. */
    buf_format(out, "SELECT pg_catalog.count(pg_catalog.pg_restore_%s_stats('version', %d",
               extended ? "extended" : "attribute", old_major);
    for (; count < length && major_has(old_major, list[count].needs); count++) {
        types[count] = list[count].type;
        buf_format(out, ", '%s', column%zu", list[count].name, count + 1);
    }
    buf_add_text(out, ")) FROM ");
    statistics_rows_as_values(rows, 2, types, count, out);
    buf_add_text(out, ";\n");
}
