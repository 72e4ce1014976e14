#include "verify/follow_up.h"

#include <stdlib.h>
#include <string.h>

#include "base/quote.h"
#include "base/sql.h"

/* Of an extension, only the first three. */
enum {
    KIND,
    NAME, /* of a collation's locale */
    VERSION,
    SYSTEM_VERSION, /* what the old server's library says now */
    INDEXES
};

#define MOST_INDEXES "100"
#define DEFAULT_COLLATION "100"

static const char versions_query[] =
    "SELECT concat('extension ', name), default_version FROM pg_available_extensions UNION ALL"
    " SELECT concat('i ', collname), collversion FROM pg_collation WHERE collprovider = 'i'";

/* Columns that some versions lack are read through JSON. */
void follow_up_query(Major old_major, Buf *out)
{
    buf_add_text(out, "SELECT 'extension'::text, concat(extname), extversion, ''::text, ''::text"
                      " FROM pg_extension WHERE extname <> 'plpgsql'");
    if (!major_has(old_major, FEATURE_COLLATION_VERSIONS))
        return;
    buf_add_text(
        out,
        " UNION ALL SELECT provider, locale, version, actual, concat(array_to_string(names[1:" MOST_INDEXES
        "], ', '), ', and ' || nullif(concat(greatest(cardinality(names) - " MOST_INDEXES
        ", 0)), '0') || ' more')"
        " FROM (SELECT id, array_agg(DISTINCT concat(indexrelid::regclass)) AS names"
        " FROM (SELECT indexrelid, unnest(indcollation) AS id FROM pg_index"
        " WHERE indexrelid >= " SQL_FIRST_USER_OID ") i WHERE id <> 0 GROUP BY 1) used, LATERAL"
        " (SELECT concat(collprovider), coalesce(row_to_json(c)->>'colllocale',"
        " row_to_json(c)->>'colliculocale', concat(collcollate)), collversion,"
        " pg_collation_actual_version(oid) FROM pg_collation c WHERE oid = id AND collversion <> ''"
        " AND oid <> " DEFAULT_COLLATION);
    if (major_has(old_major, FEATURE_DATABASE_COLLATION_VERSION))
        buf_add_text(
            out,
            " UNION ALL SELECT concat(datlocprovider), coalesce(row_to_json(d)->>'datlocale',"
            " row_to_json(d)->>'daticulocale', datcollate), datcollversion,"
            " pg_database_collation_actual_version(oid) FROM pg_database d"
            " WHERE datname = current_database() AND datcollversion <> '' AND id = " DEFAULT_COLLATION);
    buf_add_text(out, " OFFSET 0) c (provider, locale, version, actual)");
}

static bool read_versions(FollowUp *follow_up, Error *error)
{
    Rows *versions = &follow_up->versions;

    if (versions->count > 0 || follow_up->new->datadir == NULL)
        return true;

    bool ok = cluster_query(follow_up->new, "template1", versions_query, versions, error);
    for (size_t i = 0; i < versions->count; i++)
        *map_slot(&follow_up->by_name, span_of(rows_text(versions, i, 0))) = (uint32_t)i;
    return ok;
}

static const char *new_version(const FollowUp *follow_up, const char *kind, const char *name,
                               const char *suffix)
{
    char *key = mem_format("%s %s%s", kind, name, suffix);
    uint32_t row = map_get(&follow_up->by_name, span_of(key));

    free(key);
    return row == MAP_NONE ? NULL : rows_text(&follow_up->versions, row, 1);
}

static void judge_extension(const FollowUp *follow_up, const char *database, const char *name,
                            const char *version, Error *warning)
{
    const char *latest = new_version(follow_up, "extension", name, "");
    Buf quoted = {0};

    quote_identifier(&quoted, name);
    if (latest == NULL) {
        error_set(warning,
                  "extension \"%s\" of database \"%s\" is not installed for the new version", name,
                  database);
        error_hint(warning, "Install it before the upgrade.");
    } else if (!text_is(latest, version)) {
        error_set(warning, "extension \"%s\" of database \"%s\" can be updated from %s to %s", name,
                  database, version, latest);
        error_hint(warning, "After the upgrade, run there: ALTER EXTENSION %s UPDATE;",
                   quoted.data);
    }
    buf_free(&quoted);
}

/*
 * Both servers use the host's C library, but each build may bring its own ICU.  For a locale that
 * initdb does not know, the root locale's version is the part that all locales share.
 */
static const char *changed_version(const FollowUp *follow_up, const char *provider,
                                   const char *locale, const char *version, const char *system)
{
    const char *exact = new_version(follow_up, provider, locale, "-x-icu");
    const char *root = new_version(follow_up, provider, "und", "-x-icu");

    if (exact == NULL && root != NULL && !text_starts_with(version, root))
        return root;
    exact = exact ? exact : system;
    return text_is_empty(exact) || text_is(exact, version) ? NULL : exact;
}

bool follow_up_judge(FollowUp *follow_up, const char *database, const Rows *rows, size_t row,
                     size_t first, Error *error)
{
    const char *kind = rows_text(rows, row, first + KIND);
    const char *name = rows_text(rows, row, first + NAME);
    const char *version = rows_text(rows, row, first + VERSION);
    bool is_extension = text_is(kind, "extension");
    Error warning = {0};

    if ((is_extension || text_is(kind, "i")) && !read_versions(follow_up, error))
        return false;

    const char *changed = is_extension
                              ? NULL
                              : changed_version(follow_up, kind, name, version,
                                                rows_text(rows, row, first + SYSTEM_VERSION));
    if (is_extension && follow_up->versions.count > 0)
        judge_extension(follow_up, database, name, version, &warning);
    if (changed != NULL) {
        error_set(
            &warning,
            "indexes in database \"%s\" must be rebuilt, since the %s collation \"%s\" changes "
            "from version %s to %s",
            database, text_is(kind, "i") ? "ICU" : "libc", name, version, changed);
        error_detail(&warning, "They are: %s.", rows_text(rows, row, first + INDEXES));
        error_hint(&warning, "After the upgrade, and before they are relied on, REINDEX them.");
    }
    if (error_is_set(&warning))
        report_warn_for_later(follow_up->report, database, &warning);
    error_clear(&warning);
    return true;
}

void follow_up_free(FollowUp *follow_up)
{
    rows_free(&follow_up->versions);
    map_free(&follow_up->by_name);
}
