#include "preflight/follow_up.h"

#include <stdlib.h>

#include "base/quote.h"
#include "cluster/bindir.h"
#include "preflight/expressions.h"
#include "preflight/stale_indexes.h"

enum {
    KIND,
    NAMES,
    CAUSE, /* of an extension, its version */
    REMEDY
};

/* An aggregate over a column "name". */
#define SOME_NAMES                                                                                 \
    "concat(array_to_string((array_agg(DISTINCT name))[1:100], ', '),"                             \
    " CASE WHEN count(DISTINCT name) > 100"                                                        \
    " THEN concat(', and ', count(DISTINCT name) - 100, ' more') END)"

static const char extensions_query[] =
    " SELECT 'extension'::text, concat(extname), extversion, ''::text, ''::text"
    " FROM pg_extension WHERE extname <> 'plpgsql'"
    " UNION ALL SELECT 'vectors', " SOME_NAMES ", cause, '', '' FROM stale_vectors GROUP BY cause";

static const char indexes_query[] = " UNION ALL SELECT 'indexes', " SOME_NAMES
                                    ", cause, '', '' FROM stale WHERE id <> '0' GROUP BY cause";

/* A statistics object depends on its table, and on nothing else in pg_class. */
static const char analyze_query[] =
    " UNION ALL SELECT 'analyze', " SOME_NAMES ", string_agg(DISTINCT concat('Function ',"
    " u.func::regprocedure, ' names ', quote_ident(word), ' without its schema.'), ' '),"
    " " EXPRESSIONS_REMEDY ", '' FROM (SELECT root, concat(indrelid::regclass) FROM uses"
    " JOIN pg_index ON classid = 'pg_class'::regclass AND indexrelid = objid"
    " UNION SELECT root, concat(refobjid::regclass) FROM uses JOIN pg_depend USING (classid, objid)"
    " WHERE classid <> 'pg_class'::regclass AND refclassid = 'pg_class'::regclass) t (root, name)"
    " JOIN unfound u (root, func, word) USING (root) HAVING count(*) > 0";

bool follow_up_query(const FollowUp *follow_up, Major old_major, Buf *out, Error *error)
{
    Cluster unasked = {.bindir = follow_up->new->bindir};
    bool ok = stale_indexes_add_tables(
        old_major, follow_up->rebuilds_indexes ? &unasked : follow_up->new, out, error);

    if (!ok)
        (void)!stale_indexes_add_tables(old_major, &unasked, out, error);
    buf_add_text(out, extensions_query);
    if (!follow_up->rebuilds_indexes)
        buf_add_text(out, indexes_query);
    if (major_has(bindir_major(unasked.bindir), FEATURE_SAFE_SEARCH_PATH))
        buf_add_text(out, analyze_query);
    return ok;
}

/* The answer is the default version and whether a path leads to it, or no row.  NULL on failure. */
static const Rows *ask_of_extension(FollowUp *follow_up, const char *name, const char *version,
                                    Error *error)
{
    Buf sql = {0};
    Rows answer = {0};

    buf_add_text(&sql, "SELECT default_version, CASE WHEN default_version <> v THEN EXISTS (SELECT"
                       " FROM pg_extension_update_paths(name) WHERE source = v"
                       " AND target = default_version AND path IS NOT NULL) END"
                       " FROM pg_available_extensions, concat(");
    quote_literal(&sql, span_of(version));
    buf_add_text(&sql, ") v WHERE name = ");
    quote_literal(&sql, span_of(name));

    uint32_t *place = map_slot(&follow_up->by_question, buf_span(&sql));
    if (*place == MAP_NONE &&
        cluster_query(follow_up->new, "template1", sql.data, &answer, error)) {
        *place = (uint32_t)follow_up->answers.count;
        vec_push(&follow_up->answers, answer);
    }
    buf_free(&sql);
    return *place == MAP_NONE ? NULL : &follow_up->answers.items[*place];
}

static bool judge_extension(FollowUp *follow_up, const char *database, const char *name,
                            const char *version, Error *warning, Error *error)
{
    const Rows *answer = ask_of_extension(follow_up, name, version, error);
    Buf quoted = {0};

    if (answer == NULL)
        return false;

    const char *latest = rows_text(answer, 0, 0);
    quote_identifier(&quoted, name);
    if (answer->count == 0) {
        error_set(warning,
                  "extension \"%s\" of database \"%s\" is not installed for the new version", name,
                  database);
        error_hint(warning, "Install it before the upgrade.");
    } else if (text_is(rows_text(answer, 0, 1), "t")) {
        error_set(warning, "extension \"%s\" of database \"%s\" can be updated from %s to %s", name,
                  database, version, latest);
        error_hint(warning, "After the upgrade, run there: ALTER EXTENSION %s UPDATE;",
                   quoted.data);
    } else if (text_is(rows_text(answer, 0, 1), "f")) {
        error_set(warning, "extension \"%s\" of database \"%s\" has no update path from %s to %s",
                  name, database, version, latest);
        error_hint(warning,
                   "If it holds no data, as with pgaudit, drop it and create it again after the "
                   "upgrade, and never with CASCADE. Dropping an extension deletes its tables, so "
                   "if it has any, follow its own documentation instead.");
    }
    buf_free(&quoted);
    return true;
}

bool follow_up_judge(FollowUp *follow_up, const char *database, const Rows *rows, size_t row,
                     size_t first, Error *error)
{
    const char *kind = rows_text(rows, row, first + KIND);
    const char *names = rows_text(rows, row, first + NAMES);
    const char *cause = rows_text(rows, row, first + CAUSE);
    Error warning = {0};
    bool ok = true;

    if (text_is(kind, "indexes")) {
        error_set(&warning, "indexes in database \"%s\" must be rebuilt, since %s", database,
                  cause);
        error_detail(&warning, "They are: %s.", names);
        error_hint(&warning, "After the upgrade, and before they are relied on, REINDEX them. "
                             "\"pg_hoist cutover\" does that itself.");
    } else if (text_is(kind, "vectors")) {
        error_set(&warning,
                  "tsvector values stored in database \"%s\" may no longer match every search, "
                  "since %s",
                  database, cause);
        error_detail(&warning, "They are in: %s.", names);
        error_hint(&warning, "After the upgrade, compute them again from their text.");
    } else if (text_is(kind, "analyze")) {
        error_set(&warning,
                  "ANALYZE and REINDEX of some tables in database \"%s\" will fail in the new "
                  "version, which runs their functions with a safe search_path",
                  database);
        error_detail(&warning, "They are: %s. %s", names, cause);
        error_hint(&warning, "Run there, best before the upgrade: %s",
                   rows_text(rows, row, first + REMEDY));
    } else if (follow_up->new->datadir != NULL) {
        ok = judge_extension(follow_up, database, names, cause, &warning, error);
    }
    if (error_is_set(&warning))
        report_warn_for_later(follow_up->report, database, &warning);
    error_clear(&warning);
    return ok;
}

void follow_up_free(FollowUp *follow_up)
{
    vec_each (answer, &follow_up->answers)
        rows_free(answer);
    free(follow_up->answers.items);
    map_free(&follow_up->by_question);
}
