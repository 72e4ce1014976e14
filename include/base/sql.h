/*
 * Pieces of pg_hoist's own SQL, and the rules that it follows.
 *
 * An empty search path keeps out users' functions and operators, but not their casts: those are
 * global, and would run as the superuser.  A user can add a cast between any two types that have
 * none.  It then replaces the conversion through text, and if it is implicit it can also make an
 * operator ambiguous.  So:
 *
 * - a value gets its type as a literal, never from a column of type text;
 * - only casts that initdb has put into pg_cast are used;
 * - text is joined with concat(), which calls output functions, and "||" gets only text.
 */
#ifndef BASE_SQL_H
#define BASE_SQL_H

/* initdb's objects have lower OIDs, and so have those made in single-user mode right after it. */
#define FIRST_USER_OID 16384
#define SQL_FIRST_USER_OID "'16384'"

/* FirstUnpinnedObjectId: no dependency is recorded on a role below it. */
#define SQL_FIRST_UNPINNED "12000"

/* An expression of type text, as a number. */
#define SQL_NUMBER(text) "int8in(textout(" text "))"
#define SQL_SETTING(name) SQL_NUMBER("current_setting('" name "')")

/* A column that some versions lack, as text.  It is NULL in those. */
#define SQL_FIELD(row, name) "row_to_json(" row ")->>'" name "'"

/* For a row of pg_replication_slots. */
#define SQL_SLOT_IS_LASTING(row) "coalesce(" SQL_FIELD(row, "temporary") ", '') <> 'true'"

/* For a row of pg_database.  One whose DROP DATABASE has begun has a connection limit of -2. */
#define SQL_TAKES_CONNECTIONS "datallowconn AND datconnlimit <> -2"

#define SQL_THIS_DATABASE                                                                          \
    "(SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())"

/* pg_largeobject, pg_largeobject_metadata and their indexes. */
#define OBJECT_DATA_OID 2613
#define OBJECT_DATA_INDEX_OID 2683
#define OBJECT_METADATA_OID 2995
#define OBJECT_METADATA_INDEX_OID 2996

#define SHARED_DEPENDENCIES_OID 1214

/*
 * Begins a query with a table "files (main, oid)" of the relations whose files pg_upgrade
 * transfers, and of invalid indexes.  The conditions must be its own: a file that neither side
 * brings is missing for good.
 */
#define SQL_TRANSFERRED_FILES(catalogs)                                                                       \
    "WITH tables AS (SELECT c.oid, reltoastrelid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace" \
    " WHERE relkind IN ('r', 'm') AND (c.oid IN (" catalogs ") OR c.oid >= " SQL_FIRST_USER_OID               \
    " AND nspname !~ '^pg_(toast_)?temp_'"                                                                    \
    " AND nspname NOT IN ('pg_catalog', 'information_schema', 'binary_upgrade', 'pg_toast'))),"               \
    " heaps AS (SELECT oid AS main, oid FROM tables UNION ALL SELECT oid, reltoastrelid FROM tables"          \
    " WHERE reltoastrelid <> 0),"                                                                             \
    " files AS (TABLE heaps UNION ALL SELECT main, indexrelid FROM pg_index JOIN heaps ON indrelid = oid)"

#define SQL_SYSTEM_SCHEMAS "'pg_catalog', 'information_schema', 'pg_toast'"

/*
 * For "pg_class c" with its schema: a table whose rows an upgrade loses.  The standard's own tables
 * have a user's OIDs if information_schema was ever loaded again.
 */
#define SQL_TABLE_IS_LEFT_BEHIND                                                                   \
    "(relkind IN ('r', 'm') AND relpersistence <> 't' AND (nspname = 'binary_upgrade'"             \
    " OR (nspname IN (" SQL_SYSTEM_SCHEMAS ")) = (c.oid >= " SQL_FIRST_USER_OID "))"               \
    " AND NOT (nspname = 'information_schema' AND relname ~"                                       \
    " '^sql_(features|implementation_info|languages|packages|parts|sizing|sizing_profiles)$'))"

#endif
