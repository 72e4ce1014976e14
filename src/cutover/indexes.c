#include "cutover/indexes.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/quote.h"
#include "base/sql.h"
#include "cluster/datadir.h"
#include "cutover/maintenance.h"
#include "preflight/expressions.h"
#include "preflight/stale_indexes.h"

#define MOST_LISTED 20

/* Bytes in a second.  These are on the slow side, since too long an outage is the greater harm. */
#define SCAN_RATE 100e6
#define EXPRESSION_RATE 10e6
#define BTREE_RATE 20e6
#define OTHER_METHOD_RATE 4e6
#define SECONDS_PER_INDEX 0.005

/* They are needed only for the estimate.  pg_relation_size() would lock the table. */
#define FILES                                                                                      \
    ", pg_relation_filepath(indrelid::regclass), pg_relation_filepath(id::regclass),"              \
    " (SELECT pg_relation_filepath(reltoastrelid::regclass) FROM pg_class WHERE oid = indrelid)"
enum {
    TABLE_FILE = STALE_COLUMNS,
    INDEX_FILE,
    TOAST_FILE
};

/* pg_upgrade leaves out an index that is invalid when the old server has stopped. */
#define TRANSFERRED                                                                                \
    "FROM stale WHERE id NOT IN (SELECT indexrelid FROM pg_index"                                  \
    " WHERE NOT (indisvalid AND indisready))"

static const char databases_query[] =
    "SELECT datname, oid FROM pg_database WHERE " SQL_TAKES_CONNECTIONS " ORDER BY 2";

static bool is_index(const Rows *rows, size_t row)
{
    return rows_number(rows, row, STALE_INDEX) != 0;
}

static bool enforces(const Rows *rows, size_t row)
{
    return text_is(rows_text(rows, row, STALE_ENFORCES), "t");
}

/* Constraints, ON CONFLICT and replica identities need their indexes from the first commit on. */
static bool comes_before(const Indexes *indexes, const Rows *rows, size_t row)
{
    return indexes->report->settings->reindex != REINDEX_AFTER || enforces(rows, row);
}

static void forget_databases(Indexes *indexes)
{
    vec_each (database, &indexes->databases) {
        free(database->name);
        rows_free(&database->indexes);
    }
    indexes->databases.count = indexes->count = indexes->count_before = 0;
}

/* Takes the rows over. */
static void keep_database(Indexes *indexes, const char *name, Rows rows)
{
    for (size_t i = 0; i < rows.count; i++) {
        indexes->count += is_index(&rows, i);
        indexes->count_before += is_index(&rows, i) && comes_before(indexes, &rows, i);
    }
    vec_push(&indexes->databases, ((StaleDatabase){mem_strdup(name), rows}));
}

/* "private" is pg_upgrade's server, or NULL for the one in service. */
static bool ask_old(const Indexes *indexes, const Endpoint *private, const char *database,
                    const char *sql, Rows *rows, Error *error)
{
    if (private == NULL)
        return expressions_ask(indexes->old, database, sql, rows, error);

    Endpoint endpoint = *private;
    char *options =
        mem_format("%s " QUERY_AS_SUPERUSER " %s", private->options ? private->options : "",
                   expressions_options(indexes->old));
    endpoint.options = options;

    bool ok = query_one(&endpoint, database, sql, rows, error);
    free(options);
    return ok;
}

static bool find(Indexes *indexes, const Endpoint *private, Error *error)
{
    char *sql = mem_format("%s SELECT * %s ORDER BY enforces DESC, id", indexes->tables.data,
                           private ? TRANSFERRED : FILES " FROM stale");
    Rows databases = {0};
    bool ok = ask_old(indexes, private, "template1", databases_query, &databases, error);

    forget_databases(indexes);
    for (size_t i = 0; ok && i < databases.count; i++) {
        const char *name = rows_text(&databases, i, 0);
        const char *oid = rows_text(&databases, i, 1);
        Rows rows = {0};

        if (private != NULL && args_contain(&indexes->harmless, oid))
            continue;
        ok = ask_old(indexes, private, name, sql, &rows, error) ||
             (private == NULL &&
              cluster_has_dropped(indexes->old, (uint32_t)rows_number(&databases, i, 1)));
        if (ok)
            error_clear(error);
        if (ok && rows.count > 0) {
            keep_database(indexes, name, rows);
        } else {
            args_add(&indexes->harmless, oid);
            rows_free(&rows);
        }
    }
    rows_free(&databases);
    free(sql);
    return ok || error_prefix(error, "could not look for indexes that must be rebuilt: ");
}

static bool check_rebuildable(const Indexes *indexes, Error *error)
{
    size_t found = 0;

    vec_each (database, &indexes->databases) {
        const Rows *rows = &database->indexes;

        for (size_t i = 0; i < rows->count && found < MOST_LISTED; i++) {
            if (text_is_empty(rows_text(rows, i, STALE_REMEDY)))
                continue;
            if (found++ == 0)
                error_set(error, "some indexes must be rebuilt, and their functions would fail "
                                 "under the safe search_path of the new version's REINDEX");
            error_detail(error, "Index %s of database \"%s\" must be rebuilt, since %s.",
                         rows_text(rows, i, STALE_NAME), database->name,
                         rows_text(rows, i, STALE_CAUSE));
            error_hint(error, "In database \"%s\" of the old server, run: %s", database->name,
                       rows_text(rows, i, STALE_REMEDY));
        }
    }
    return found == 0;
}

static uint64_t size_of(const Indexes *indexes, const Rows *rows, size_t row, size_t column)
{
    const char *file = rows_text(rows, row, column);
    uint64_t total = 0;
    uint64_t size = !text_is_empty(file);

    for (unsigned segment = 0; size > 0; segment++) {
        char *path = segment == 0 ? mem_format("%s/%s", indexes->old->datadir, file)
                                  : mem_format("%s/%s.%u", indexes->old->datadir, file, segment);

        size = file_size(path);
        total += size;
        free(path);
    }
    return total;
}

static double estimate_index(const Indexes *indexes, const Rows *rows, size_t row)
{
    bool computed = text_is(rows_text(rows, row, STALE_COMPUTED), "t");
    bool btree = text_is(rows_text(rows, row, STALE_METHOD), "btree");

    return SECONDS_PER_INDEX +
           (double)(size_of(indexes, rows, row, TABLE_FILE) +
                    size_of(indexes, rows, row, TOAST_FILE)) /
               (computed ? EXPRESSION_RATE : SCAN_RATE) +
           (double)size_of(indexes, rows, row, INDEX_FILE) /
               (btree ? BTREE_RATE : OTHER_METHOD_RATE);
}

static double estimate(const Indexes *indexes, bool only_enforcing)
{
    double seconds = 0;

    vec_each (database, &indexes->databases)
        for (size_t i = 0; i < database->indexes.count; i++)
            if (is_index(&database->indexes, i) &&
                (!only_enforcing || enforces(&database->indexes, i)))
                seconds += estimate_index(indexes, &database->indexes, i);
    return seconds;
}

/* The first few, one in a line. */
static void describe(const Indexes *indexes, Error *error)
{
    size_t listed = 0;

    vec_each (database, &indexes->databases)
        for (size_t i = 0; i < database->indexes.count; i++)
            if (is_index(&database->indexes, i) && listed++ < MOST_LISTED)
                error_detail(error, "Index %s of database \"%s\" must be rebuilt, since %s.",
                             rows_text(&database->indexes, i, STALE_NAME), database->name,
                             rows_text(&database->indexes, i, STALE_CAUSE));
    if (listed > MOST_LISTED)
        error_detail(error, "So must %zu more.", listed - MOST_LISTED);
}

static bool refuse_duration(const Indexes *indexes, const char *duration, Error *error)
{
    Buf enforcing = {0};

    clock_describe(estimate(indexes, true), &enforcing);
    error_set(error,
              "rebuilding indexes would add about %s to the outage, which is more than --timeout",
              duration);
    describe(indexes, error);
    error_hint(error,
               "Give --reindex=before to accept that. With --reindex=after they are rebuilt once "
               "the clients are back, and queries do without them until then. The indexes of "
               "unique and exclusion constraints are rebuilt in the outage in any case, which "
               "takes about %s.",
               enforcing.data);
    buf_free(&enforcing);
    return false;
}

static bool judge_duration(Indexes *indexes, Error *error)
{
    Report *report = indexes->report;
    const Settings *settings = report->settings;
    double seconds = estimate(indexes, settings->reindex == REINDEX_AFTER);
    bool ok = settings->reindex != REINDEX_AUTO || seconds <= (double)settings->timeout;
    Buf duration = {0};
    Error notice = {0};

    clock_describe(seconds, &duration);
    if (ok) {
        error_set(&notice,
                  "the cutover rebuilds %zu index%s, %zu of them in the outage, which adds about "
                  "%s to it",
                  indexes->count, indexes->count > 1 ? "es" : "", indexes->count_before,
                  duration.data);
        describe(indexes, &notice);
        report_warn(report, NULL, &notice);
        indexes->seconds = seconds;
    } else {
        refuse_duration(indexes, duration.data, error);
    }
    error_clear(&notice);
    buf_free(&duration);
    return ok;
}

bool indexes_plan(Indexes *indexes, Error *error)
{
    buf_free(&indexes->tables);
    args_free(&indexes->harmless);
    indexes->seconds = 0;
    return stale_indexes_add_tables(datadir_major(indexes->old->datadir), indexes->new,
                                    &indexes->tables, error) &&
           find(indexes, NULL, error) && check_rebuildable(indexes, error) &&
           (indexes->count == 0 || judge_duration(indexes, error));
}

bool indexes_read(Indexes *indexes, const Endpoint *old, Error *error)
{
    return indexes->databases.count == 0 ||
           (find(indexes, old, error) && check_rebuildable(indexes, error));
}

static Maintenance maintenance_of(const Indexes *indexes, const Endpoint *new)
{
    return (Maintenance){new, datadir_major(indexes->new->datadir), NULL,
                         indexes->report->settings->timeout};
}

/*
 * An index that enforces nothing is not kept up either, since inserting into it could fail.  The
 * versions are not set with ALTER, which could fire an event trigger that writes to a linked file.
 */
static void write_invalidation(const Rows *rows, Major major, Buf *sql)
{
    buf_add_text(sql, "UPDATE pg_index SET indisvalid = false,"
                      " indisready = indisunique OR indisexclusion WHERE indexrelid = ANY ('{0");
    for (size_t i = 0; i < rows->count; i++)
        buf_format(sql, ",%" PRIu64, rows_number(rows, i, STALE_INDEX));
    buf_add_text(sql, "}');");
    if (major_has(major, FEATURE_COLLATION_VERSIONS))
        buf_add_text(sql, "UPDATE pg_collation SET collversion = pg_collation_actual_version(oid)"
                          " WHERE CASE WHEN oid >= " SQL_FIRST_USER_OID
                          " THEN collversion <> pg_collation_actual_version(oid) END;");
    if (major_has(major, FEATURE_DATABASE_COLLATION_VERSION))
        buf_add_text(
            sql, "UPDATE pg_database SET datcollversion = pg_database_collation_actual_version(oid)"
                 " WHERE CASE WHEN datname = current_database()"
                 " THEN datcollversion <> pg_database_collation_actual_version(oid) END");
}

void indexes_invalidate(const Indexes *indexes, ReplicationState *state)
{
    Buf sql = {0};

    vec_each (database, &indexes->databases) {
        buf_truncate(&sql, 0);
        write_invalidation(&database->indexes, datadir_major(indexes->new->datadir), &sql);
        replication_state_add(state, database->name, sql.data);
    }
    buf_free(&sql);
}

uint64_t indexes_bytes_before(const Indexes *indexes)
{
    uint64_t bytes = 0;

    vec_each (database, &indexes->databases)
        for (size_t i = 0; i < database->indexes.count; i++)
            if (comes_before(indexes, &database->indexes, i))
                bytes += size_of(indexes, &database->indexes, i, INDEX_FILE);
    return bytes;
}

static bool is_planned(const Rows *rows, const char *name)
{
    for (size_t i = 0; i < rows->count; i++)
        if (text_is(rows_text(rows, i, STALE_NAME), name))
            return true;
    return false;
}

/* A concurrent REINDEX that fails leaves an index behind, named after a prefix of the real one. */
static void drop_leftovers(const Maintenance *maintenance, const Rows *rows, const char *name)
{
    Buf sql = {0};
    Rows leftovers = {0};
    Args commands = {0};
    Args causes = {0};
    Error ignored = {0}; /* the hint says what to drop in any case */

    buf_add_text(&sql, "SELECT l.indexrelid::regclass FROM pg_index i"
                       " JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_index l USING (indrelid)"
                       " JOIN pg_class n ON n.oid = l.indexrelid WHERE NOT l.indisvalid"
                       " AND strpos(c.relname, substring(n.relname FROM"
                       " '^(.*)_cc(?:new|old)[0-9]*$')) = 1 AND c.oid = to_regclass(");
    quote_literal(&sql, span_of(name));
    buf_add_char(&sql, ')');
    (void)!maintenance_ask(maintenance, sql.data, &leftovers, &ignored);
    vec_each (leftover, &leftovers.values) {
        buf_truncate(&sql, 0);
        buf_format(&sql, "DROP INDEX CONCURRENTLY %s", *leftover);
        if (!is_planned(rows, *leftover))
            args_add(&commands, sql.data);
    }
    maintenance_run(maintenance, &commands, &causes);
    error_clear(&ignored);
    args_free(&causes);
    args_free(&commands);
    rows_free(&leftovers);
    buf_free(&sql);
}

static void note_failure(const StaleDatabase *database, size_t row, const char *cause,
                         size_t *failures, Error *error)
{
    const char *name = rows_text(&database->indexes, row, STALE_NAME);
    bool enforcing = enforces(&database->indexes, row);

    if ((*failures)++ == 0)
        error_set(error, "not every index could be rebuilt, and queries do without those that "
                         "are still invalid");
    if (*failures > MOST_LISTED)
        return;
    error_detail(error, "Index %s of database \"%s\" failed: %s.%s", name, database->name, cause,
                 enforcing ? " Do not rely on its constraint until it is rebuilt." : "");
    error_hint(error, "Remove the cause, and run in database \"%s\": REINDEX INDEX %s%s;",
               database->name, enforcing ? "" : "CONCURRENTLY ", name);
}

static void rebuild_database(const Indexes *indexes, const StaleDatabase *database,
                             const Maintenance *maintenance, bool before, size_t *failures,
                             Error *error)
{
    const Rows *rows = &database->indexes;
    IndexVec chosen = {0};
    Args commands = {0};
    Args causes = {0};

    for (size_t i = 0; i < rows->count; i++) {
        if (!is_index(rows, i) || comes_before(indexes, rows, i) != before)
            continue;

        char *command = mem_format("REINDEX INDEX %s%s", before ? "" : "CONCURRENTLY ",
                                   rows_text(rows, i, STALE_NAME));
        args_add(&commands, command);
        vec_push(&chosen, (uint32_t)i);
        free(command);
    }
    maintenance_run(maintenance, &commands, &causes);
    for (size_t i = 0; i < chosen.count; i++) {
        if (text_is_empty(causes.items[i]))
            continue;
        note_failure(database, chosen.items[i], causes.items[i], failures, error);

        /* What has held up the rebuild is likely to hold up each of these as well. */
        Maintenance brief = *maintenance;
        brief.lock_seconds = MIN_OF(brief.lock_seconds, 2);
        if (!before)
            drop_leftovers(&brief, rows, rows_text(rows, chosen.items[i], STALE_NAME));
    }
    args_free(&causes);
    args_free(&commands);
    free(chosen.items);
}

static bool rebuild(const Indexes *indexes, const Endpoint *new, bool before, Error *error)
{
    Maintenance maintenance = maintenance_of(indexes, new);
    size_t count = before ? indexes->count_before : indexes->count - indexes->count_before;
    size_t failures = 0;

    log_line("rebuilding %zu index%s%s", count, count == 1 ? "" : "es",
             before ? "" : " concurrently");
    vec_each (database, &indexes->databases) {
        maintenance.database = database->name;
        rebuild_database(indexes, database, &maintenance, before, &failures, error);
    }
    if (failures > MOST_LISTED)
        error_hint(error,
                   "To find the other %zu, run in each database: "
                   "SELECT indexrelid::regclass FROM pg_index WHERE NOT indisvalid;",
                   failures - MOST_LISTED);
    if (failures > 0 && !before)
        error_hint(error, "If an attempt has left an invalid index whose name ends in _ccnew or "
                          "_ccold, drop that one.");
    return failures == 0;
}

bool indexes_rebuild_before(Indexes *indexes, const Endpoint *new, Error *error)
{
    return rebuild(indexes, new, true, error);
}

bool indexes_rebuild_after(Indexes *indexes, const Endpoint *new, Error *error)
{
    return rebuild(indexes, new, false, error);
}

void indexes_free(Indexes *indexes)
{
    forget_databases(indexes);
    free(indexes->databases.items);
    args_free(&indexes->harmless);
    buf_free(&indexes->tables);
}
