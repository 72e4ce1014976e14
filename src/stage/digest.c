#include "stage/digest.h"

#include "base/copy_text.h"
#include "base/sql.h"
#include "plan/session.h"

#define NOT_LARGE_OBJECT(column) column " <> 'pg_largeobject'::regclass"
#define OF_DATABASE(class, object)                                                                 \
    class " = 'pg_database'::regclass AND " object " = " SQL_THIS_DATABASE
#define OWN_DEPENDENCIES                                                                           \
    "(dbid = " SQL_THIS_DATABASE                                                                   \
    " AND " NOT_LARGE_OBJECT("classid") " OR dbid = '0' AND " OF_DATABASE("classid", "objid") ")"

#define OBJECT_ID(class, object) "(" class "::oid::int8 << 32 | " object "::oid::int8)"
#define IS_LASTING(class, object) OBJECT_ID(class, object) " NOT IN (TABLE transient)"

/* initdb uses fewer transactions than this. */
#define INITDB_XIDS "1000"
#define XMIN "int8in(xidout(xmin))"

/* What is not named here is hashed, so that a new major's catalogs and columns are covered. */
const char digest_layout_query[] =
    "SET ROLE NONE; COPY (SELECT relname, c.oid, relisshared OR relname = 'pg_class',"
    " min(quote_ident(attname)) FILTER (WHERE attnum = 1 AND atttypid IN ('oid'::regtype, 'regproc'::regtype)),"
    " string_agg(concat(quote_ident(attname), CASE WHEN atttypid = 'regproc'::regtype THEN '::oid' END),"
    " ',' ORDER BY attnum) FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0"
    " WHERE c.oid < " SQL_FIRST_USER_OID " AND attrelid < " SQL_FIRST_USER_OID
    " AND relnamespace = 'pg_catalog'::regnamespace AND relkind = 'r'"

    /* These come from the survey and from stage/values.h. */
    " AND relname NOT IN ('pg_statistic', 'pg_statistic_ext_data', 'pg_largeobject',"
    " 'pg_largeobject_metadata',"

    /* These are in no database's dump. */
    " 'pg_auth_members', 'pg_parameter_acl', 'pg_replication_origin')"
    " AND (relname <> 'pg_authid' OR attname IN ('oid', 'rolname', 'rolsuper'))"

    /* These are refreshed too, or are hints that VACUUM and REINDEX change. */
    " AND attname NOT IN ('relfilenode', 'relfrozenxid', 'relminmxid', 'relpages', 'reltuples',"
    " 'relallvisible', 'relallfrozen', 'datfrozenxid', 'datminmxid', 'datconnlimit',"
    " 'relhassubclass', 'relhasindex', 'relhasrules', 'relhastriggers', 'indcheckxmin')"
    " GROUP BY 1, 2, 3 ORDER BY 1) TO STDOUT";

/* For catalogs whose rows are not objects of their own, named by the first column. */
typedef struct Rule {
    const char *catalog;
    const char *class; /* SQL for the catalog of the object that a row belongs to */
    const char *object;
    const char *condition;
} Rule;

static const Rule rules[] = {
    {"pg_aggregate", "'pg_proc'::regclass", NULL, NULL},
    {"pg_attribute", "'pg_class'::regclass", NULL, NULL},
    {"pg_foreign_table", "'pg_class'::regclass", NULL, NULL},
    {"pg_index", "'pg_class'::regclass", NULL, NULL},
    {"pg_inherits", "'pg_class'::regclass", NULL, NULL},
    {"pg_partitioned_table", "'pg_class'::regclass", NULL, NULL},
    {"pg_sequence", "'pg_class'::regclass", NULL, NULL},
    {"pg_enum", "'pg_type'::regclass", "enumtypid", NULL},
    {"pg_range", "'pg_type'::regclass", NULL, NULL},
    {"pg_ts_config_map", "'pg_ts_config'::regclass", NULL, NULL},
    {"pg_depend", "classid", "objid", NULL},
    {"pg_init_privs", "classoid", NULL, NULL},
    {"pg_description", "classoid", NULL, NOT_LARGE_OBJECT("classoid")},
    {"pg_seclabel", "classoid", NULL, NOT_LARGE_OBJECT("classoid")},

    /* Of the shared catalogs, only this database's part. */
    {"pg_authid", NULL, NULL,
     "oid < " SQL_FIRST_USER_OID
     " OR oid IN (SELECT refobjid FROM pg_shdepend WHERE " OWN_DEPENDENCIES
     " AND " IS_LASTING("classid", "objid") ") OR oid IN (SELECT setrole FROM pg_db_role_setting"
                                            " WHERE setdatabase = " SQL_THIS_DATABASE ")"},
    {"pg_database", NULL, NULL, "datname = current_database()"},
    {"pg_db_role_setting", NULL, NULL, "setdatabase = " SQL_THIS_DATABASE},
    {"pg_shdepend", "classid", "objid", OWN_DEPENDENCIES},
    {"pg_shdescription", NULL, NULL, OF_DATABASE("classoid", "objoid")},
    {"pg_shseclabel", NULL, NULL, OF_DATABASE("classoid", "objoid")},
    {"pg_subscription", NULL, NULL, "subdbid = " SQL_THIS_DATABASE},
};

/* Temporary schemas outlive their objects, which leave rows in a dozen catalogs. */
static const char transient_objects[] =
    "WITH RECURSIVE temporary_objects (class, object) AS (SELECT tableoid, oid FROM pg_namespace"
    " WHERE nspname ~ '^pg_(toast_)?temp_' UNION SELECT classid, objid FROM temporary_objects, LATERAL"
    " (SELECT classid, objid FROM pg_depend WHERE refclassid = class AND refobjid = object OFFSET 0) d),"
    " transient AS MATERIALIZED (SELECT " OBJECT_ID("class", "object") " FROM temporary_objects)";

/*
 * A minor update may deparse equal catalogs differently, and money is dumped as it prints.  An xmin
 * stands for a row only within one cluster's history.
 */
static const char environment[] =
    "SELECT hashtextextended(concat_ws(' ', version(), reset_val, system_identifier, timeline_id) COLLATE \"C\", 0) AS contents"
    " FROM pg_settings, pg_control_system(), pg_control_checkpoint() WHERE name = 'lc_monetary'";

bool digest_is_possible(Major old_major)
{
    return major_has(old_major, FEATURE_OID_COLUMNS);
}

static Rule rule_for(Span catalog)
{
    for (size_t i = 0; i < lengthof(rules); i++)
        if (span_is(catalog, rules[i].catalog))
            return rules[i];
    return (Rule){0};
}

/*
 * initdb's rows are most of a small database.  While one is as initdb wrote it, its xmin stands
 * for its contents: no command updates it in place, except in pg_class and the shared catalogs.
 */
void digest_add_catalog(DigestLayout *layout, Span row)
{
    enum {
        NAME,
        OID,
        IN_PLACE,
        FIRST_COLUMN,
        COLUMNS,
        FIELDS
    };
    Span fields[FIELDS];
    Arena arena = {0};

    for (size_t i = 0; i < FIELDS; i++)
        if (!span_split(&row, '\t', &fields[i]))
            fields[i] = span_of("");

    Rule rule = rule_for(fields[NAME]);
    bool keyed = !copy_text_is_null(fields[FIRST_COLUMN]);
    const char *object = rule.object ? rule.object
                         : keyed     ? copy_text_value(&arena, fields[FIRST_COLUMN])
                                     : "'0'";
    const char *id =
        arena_format(&arena, OBJECT_ID("%s", "%s"), rule.class ? rule.class : "tableoid", object);
    const char *version = arena_format(&arena, "hashint8extended(" XMIN ", %s)", id);

    buf_add_text(&layout->hashes, " UNION ALL SELECT CASE WHEN ");
    if (keyed && span_is(fields[IN_PLACE], "f"))
        buf_format(&layout->hashes, "%s::oid < " SQL_FIRST_USER_OID " AND " XMIN " < " INITDB_XIDS,
                   object);
    else
        buf_add_text(&layout->hashes, "false");
    buf_format(&layout->hashes,
               " THEN %s ELSE hashtextextended(concat(ROW(%.*s)) COLLATE \"C\", %.*s) END"
               " FROM pg_catalog.\"%.*s\" WHERE (%s) AND %s NOT IN (TABLE transient)",
               version, SPAN_ARGS(fields[COLUMNS]), SPAN_ARGS(fields[OID]), SPAN_ARGS(fields[NAME]),
               rule.condition ? rule.condition : "true", id);
    arena_free(&arena);
}

void digest_free_layout(DigestLayout *layout)
{
    buf_free(&layout->hashes);
}

void digest_query(const DigestLayout *layout, Major old_major, Buf *out)
{
    session_for_facts(old_major, out);
    buf_format(
        out, "SET enable_nestloop = on; COPY (%s SELECT sum(contents) FROM (%s%s) r) TO STDOUT;\n",
        transient_objects, environment, buf_text(&layout->hashes));
}

static void on_catalog(void *layout, Span row)
{
    digest_add_catalog(layout, row);
}

static void on_digest(void *digest, Span row)
{
    buf_add_span(digest, row);
}

static bool read_layout(DigestLayout *layout, const Endpoint *endpoint, Error *error)
{
    if (query_copy(endpoint, "template1", digest_layout_query, on_catalog, layout, error))
        return true;
    digest_free_layout(layout);
    return false;
}

bool digest_read(DigestLayout *layout, const Endpoint *endpoint, Major old_major,
                 const char *database, Buf *digest, Error *error)
{
    Buf sql = {0};

    if (layout->hashes.length == 0 && !read_layout(layout, endpoint, error))
        return false;
    digest_query(layout, old_major, &sql);

    bool ok = query_copy(endpoint, database, sql.data, on_digest, digest, error);
    buf_free(&sql);
    return ok;
}

bool digest_read_shared(const Endpoint *endpoint, Buf *digest, Error *error)
{
    Rows sql = {0};
    bool ok =
        query_one(
            endpoint, "template1",
            "SELECT concat('COPY (SELECT sum(hashtext(r COLLATE \"C\")) FROM (', string_agg(format("
            "$$SELECT concat(pg_relation_filenode(%L), to_jsonb(c) - 'datfrozenxid'"
            " - 'datminmxid' - 'datconnlimit') FROM %1$s c$$, oid::regclass), ' UNION ALL '),"
            " ') s (r)) TO STDOUT') FROM pg_class WHERE relisshared AND relkind = 'r'"
            " AND relname <> 'pg_shdepend'",
            &sql, error) &&
        query_copy(endpoint, "template1", rows_text(&sql, 0, 0), on_digest, digest, error);

    rows_free(&sql);
    return ok;
}

bool digest_read_traffic(const Endpoint *endpoint, const char *database, Buf *digest, Error *error)
{
    return query_copy(
        endpoint, database,
        "COPY (SELECT (SELECT sum(hashtext(concat_ws(' ', oid, CASE relfilenode WHEN 0"
        " THEN pg_relation_filenode(oid) ELSE relfilenode END, CASE WHEN oid >= " SQL_FIRST_USER_OID
        " THEN concat_ws(' ', relfrozenxid, relminmxid, relpages, reltuples, relallvisible) END)"
        " COLLATE \"C\")) FROM pg_class WHERE relpersistence <> 't'),"
        " (SELECT sum(" XMIN ") FROM pg_statistic WHERE starelid >= " SQL_FIRST_USER_OID "),"
        " (SELECT sum(" XMIN " + oid::int8) FROM pg_largeobject_metadata)) TO STDOUT",
        on_digest, digest, error);
}
