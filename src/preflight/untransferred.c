#include "preflight/untransferred.h"

#include "base/sql.h"

const char untransferred_query[] =
    "SELECT '" UNTRANSFERRED_TAG "'::text, concat(nspname), concat(extname),"
    " string_agg(concat(id::regclass), ', ' ORDER BY id), ''::text"
    " FROM (SELECT c.oid AS id, nspname, (SELECT extname FROM pg_depend"
    " JOIN pg_extension e ON e.oid = refobjid WHERE classid = 'pg_class'::regclass"
    " AND objid = c.oid AND deptype = 'e' AND nspname IN (" SQL_SYSTEM_SCHEMAS "))"
    " FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
    " WHERE " SQL_TABLE_IS_LEFT_BEHIND
    " OFFSET 0) t WHERE pg_relation_size(id::regclass) > 0 GROUP BY 2, 3";

static void explain_extension(const char *database, const char *schema, const char *extension,
                              Error *error)
{
    error_set(error,
              "extension \"%s\" of database \"%s\" has rows in schema \"%s\", which pg_upgrade "
              "does not transfer",
              extension, database, schema);
    error_hint(error, "Use \"pg_hoist upgrade\" instead of a cutover, with the steps that the "
                      "extension's documentation gives for before and after pg_upgrade.");
}

void untransferred_explain(const char *database, const char *schema, const char *extension,
                           const char *tables, Error *error)
{
    if (!text_is_empty(extension)) {
        explain_extension(database, schema, extension, error);
    } else {
        error_set(error,
                  "pg_upgrade would not transfer the rows of tables in schema \"%s\" of database "
                  "\"%s\"",
                  schema, database);
        error_hint(error, "%s A table that has no rows left passes once it has been vacuumed.",
                   text_is(schema, "binary_upgrade")
                       ? "Rename the schema in the old cluster, with ALTER SCHEMA."
                       : "In the old cluster, copy the rows into new tables in a schema of your "
                         "own, and then drop these tables.");
    }
    error_detail(error, "These tables would lose their rows: %s.", tables);
}
