#include "stage/refresh.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/lexer.h"
#include "base/sql.h"
#include "plan/kind.h"

#define ROWS_BYTES ((size_t)32 * 1024)

typedef struct Reduction {
    Archive *archive;
    VEC(ArchiveEntry) entries;
    uint32_t next_id;
    Script script;
    Buf frozen;
} Reduction;

static void add_entry(Reduction *reduction, const char *desc, const char *sql)
{
    vec_push(&reduction->entries,
             ((ArchiveEntry){.id = reduction->next_id++,
                             .tag = reduction->archive->database,
                             .desc = desc,
                             .defn = arena_strdup(&reduction->archive->strings, sql),
                             .section = SECTION_PRE_DATA}));
}

/*
 * The staged catalogs hold only frozen rows, so any XID is true of them.  The scratch cluster's
 * own would lie in the future here, which no dump shows and the next VACUUM reports as corruption.
 */
static void add_prologue(Reduction *reduction, const Refresh *refresh)
{
    Buf sql = {0};

    buf_format(&sql,
               "UPDATE pg_catalog.pg_class SET relfrozenxid = '%" PRIu32 "', relminmxid = '%" PRIu32
               "' WHERE oid < " SQL_FIRST_USER_OID " AND relkind IN ('r', 'm', 't');\n",
               refresh->frozen_xid, refresh->oldest_multixact);
    vec_each (each, refresh->renumberings)
        buf_format(&sql, "%s('%" PRIu32 "'::oid, '%" PRIu32 "'::oid)",
                   each > refresh->renumberings->items
                       ? ","
                       : "UPDATE pg_catalog.pg_class SET relfilenode = column2 FROM (VALUES ",
                   each->relation, each->real);
    if (refresh->renumberings->count > 0)
        buf_add_text(&sql, ") v WHERE oid = column1;\n");
    add_entry(reduction, "STAGED CATALOGS", sql.data);
    add_entry(reduction, "STAGED VALUES", refresh->shared_dependencies);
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
    add_entry(reduction, "STAGED VALUES", sql);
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

void refresh_reduce(Archive *archive, const Refresh *refresh)
{
    Reduction reduction = {.archive = archive, .next_id = ARCHIVE_FIRST_OWN_ID};

    add_prologue(&reduction, refresh);
    vec_each (entry, &archive->entries) {
        const Kind *kind = kind_of(entry);

        if (kind->lane == LANE_DATABASE || drift_is_refreshed(entry))
            vec_push(&reduction.entries, *entry);
        else if (kind->lane == LANE_ALONE ||
                 (kind->lane == LANE_RELATION && (kind->flags & KIND_EVALUATES)))
            collect_frozen(&reduction, entry);
    }
    flush_frozen(&reduction);
    script_free(&reduction.script);
    free(archive->entries.items);
    archive->entries.items = reduction.entries.items;
    archive->entries.count = reduction.entries.count;
    archive->entries.capacity = reduction.entries.capacity;
    archive_index(archive);
}
