#include "stage/refresh.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/lexer.h"
#include "base/sql.h"
#include "plan/kind.h"

#define ROWS_BYTES ((size_t)32 * 1024)

static const char strip[] = "DELETE FROM pg_catalog.pg_largeobject_metadata;"
                            "DELETE FROM pg_catalog.pg_description WHERE classoid = '2613';"
                            "DELETE FROM pg_catalog.pg_seclabel WHERE classoid = '2613';\n";

typedef struct Reduction {
    const Archive *archive;
    Archive *out;
    Script script;
    Buf frozen;
} Reduction;

/*
 * The staged catalogs hold only frozen rows, so any XID is true of them.  The scratch cluster's
 * own would lie in the future here, which no dump shows and the next VACUUM reports as corruption.
 */
void refresh_catalogs(const Stage *stage, const Renumberings *renumberings, Archive *out)
{
    Buf sql = {0};

    buf_format(&sql,
               "UPDATE pg_catalog.pg_class SET relfrozenxid = '%" PRIu32 "', relminmxid = '%" PRIu32
               "' WHERE oid < " SQL_FIRST_USER_OID " AND relkind IN ('r', 'm', 't');\n",
               stage->next_xid, stage->next_multixact);
    if (stage->manifest.statistics && !stage->keeps_statistics)
        buf_format(&sql,
                   "UPDATE pg_catalog.pg_class SET relpages = 0, relallvisible = 0%s,"
                   " reltuples = CASE WHEN relkind IN ('i', 'I') THEN 0 ELSE -1 END"
                   " WHERE oid >= " SQL_FIRST_USER_OID
                   " AND relkind IN ('r', 'p', 'm', 'f', 'i', 'I');\n",
                   major_has(stage->major, FEATURE_ALL_FROZEN_COUNT) ? ", relallfrozen = 0" : "");
    vec_each (each, renumberings)
        buf_format(&sql, "%s('%" PRIu32 "'::oid, '%" PRIu32 "'::oid)",
                   each > renumberings->items
                       ? ","
                       : "UPDATE pg_catalog.pg_class SET relfilenode = column2 FROM (VALUES ",
                   each->relation, each->real);
    if (renumberings->count > 0)
        buf_add_text(&sql, ") v WHERE oid = column1;\n");

    /* The files have their new numbers already, so this must follow that. */
    buf_add_text(&sql, strip);
    archive_add_own(out, "STAGED CATALOGS", sql.data);
    buf_free(&sql);
}

void refresh_strip_statistics(const IndexVec *tables, Archive *out)
{
    Buf chosen = {0};
    Buf sql = {0};

    if (tables == NULL) {
        buf_add_text(&chosen, ">= " SQL_FIRST_USER_OID);
    } else {
        buf_add_text(&chosen, "= ANY ('{0");
        vec_each (table, tables)
            buf_format(&chosen, ",%" PRIu32, *table);
        buf_add_text(&chosen, "}')");
    }
    buf_format(&sql,
               "DELETE FROM pg_catalog.pg_statistic WHERE starelid %s;"
               "DELETE FROM pg_catalog.pg_statistic USING pg_catalog.pg_index"
               " WHERE starelid = indexrelid AND indrelid %s;"
               "DELETE FROM pg_catalog.pg_statistic_ext_data USING pg_catalog.pg_statistic_ext s"
               " WHERE stxoid = s.oid AND stxrelid %s;\n",
               chosen.data, chosen.data, chosen.data);
    archive_add_own(out, "STAGED CATALOGS", sql.data);
    buf_free(&chosen);
    buf_free(&sql);
}

static void flush_frozen(Reduction *reduction)
{
    if (reduction->frozen.length == 0)
        return;

    char *sql =
        mem_format("UPDATE pg_catalog.pg_class SET relfrozenxid = column2, relminmxid = column3"
                   " FROM (VALUES %s) v WHERE oid = column1;\n",
                   reduction->frozen.data);
    archive_add_own(reduction->out, "STAGED VALUES", sql);
    free(sql);
    buf_free(&reduction->frozen);
}

/* The target is a number, a quoted number, or the name of the entry's own relation. */
static void collect_frozen(Reduction *reduction, const ArchiveEntry *entry)
{
    Span values[2];
    Span target;

    script_parse(&reduction->script, entry->defn, reduction->archive->standard_strings);
    vec_each (statement, &reduction->script.statements) {
        Cursor cursor = statement->tokens;

        if (!sql_take(
                &cursor,
                "UPDATE pg_catalog.pg_class SET relfrozenxid = %s, relminmxid = %s WHERE oid =",
                values))
            continue;
        buf_separate(&reduction->frozen, ",");
        if (sql_take(&cursor, "%n %e", &target))
            buf_format(&reduction->frozen, "('%.*s'", SPAN_ARGS(target));
        else if (sql_take(&cursor, "%s %e", &target))
            buf_format(&reduction->frozen, "(%.*s", SPAN_ARGS(target));
        else
            buf_format(&reduction->frozen, "('%" PRIu32 "'", entry->oid);
        buf_format(&reduction->frozen, "::oid,%.*s::xid,%.*s::xid)", SPAN_ARGS(values[0]),
                   SPAN_ARGS(values[1]));
    }
    if (reduction->frozen.length > ROWS_BYTES)
        flush_frozen(reduction);
}

void refresh_database(const Archive *archive, Archive *out)
{
    vec_each (entry, &archive->entries) {
        Lane lane = kind_of(entry)->lane;

        if (lane == LANE_DATABASE ||
            (lane == LANE_REMARK && text_starts_with(entry->tag, "DATABASE ")))
            vec_push(&out->entries, *entry);
    }
}

void refresh_from_dump(const Archive *archive, Archive *out)
{
    Reduction reduction = {.archive = archive, .out = out};

    vec_each (entry, &archive->entries) {
        const Kind *kind = kind_of(entry);

        if (kind->lane == LANE_DATABASE || drift_is_refreshed(entry))
            vec_push(&out->entries, *entry);
        else if (kind->lane == LANE_ALONE ||
                 (kind->lane == LANE_RELATION && (kind->flags & KIND_EVALUATES)))
            collect_frozen(&reduction, entry);
    }
    flush_frozen(&reduction);
    script_free(&reduction.script);
}
