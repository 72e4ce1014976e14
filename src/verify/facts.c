#include "verify/facts.h"

#include "base/page.h"
#include "base/sql.h"

#define USER_SCHEMA "n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'"

/* Joins, each to be followed by the column that holds the OID. */
#define IN_SCHEMA " JOIN pg_namespace n ON " USER_SCHEMA " AND n.oid = "
#define OF_RELATION " JOIN (pg_class c" IN_SCHEMA "c.relnamespace) ON c.oid = "

/*
 * pg_upgrade transfers no relation below this OID, and saying so lets an index pass over initdb's
 * rows.  It is no test for objects whose OIDs change: single-user mode gives them low ones.
 */
#define USER_COLUMN "attrelid >= " SQL_FIRST_USER_OID " AND attnum > 0"

#define RELATION_NAME "concat(n.nspname, '.', c.relname)"
#define TYPE_NAME "concat(n.nspname, '.', t.typname)"

/* pg_dump leaves out what a failed CREATE INDEX CONCURRENTLY left behind. */
#define DUMPED_INDEX "(i.indexrelid IS NULL OR i.indisready AND (i.indisvalid OR c.relkind = 'I'))"
#define AS_INDEX " LEFT JOIN pg_index i ON i.indexrelid = c.oid "

const char facts_dumped_relations[] =
    "SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace" AS_INDEX
    "WHERE c.oid >= " SQL_FIRST_USER_OID " AND c.relpersistence <> 't' AND " DUMPED_INDEX
    " AND (" USER_SCHEMA " OR coalesce(i.indrelid, c.oid) IN (SELECT objid FROM pg_depend"
    " WHERE refclassid = 'pg_extension'::regclass"
    " AND classid = 'pg_class'::regclass AND deptype = 'e'))";

/* The SQL if the old server has what it needs, else something that is constant. */
static const char *since(const FactScope *scope, Feature feature, const char *sql,
                         const char *before)
{
    return major_has(scope->old_major, feature) ? sql : before;
}

static void query_database(const FactScope *scope, Buf *out)
{
    buf_format(out,
               "0, datname, encoding, datfrozenxid, %s FROM pg_database"
               " WHERE datname = current_database()",
               since(scope, FEATURE_MULTIXACT_AGES, "datminmxid", "0"));
}

static void query_relations(const FactScope *scope, Buf *out)
{
    buf_format(out,
               "c.oid, " RELATION_NAME ", c.relkind,"
               " CASE WHEN c.relkind IN ('r', 'm', 'i') THEN c.relpersistence END,"
               " CASE WHEN c.relkind IN ('r', 'm', 'i', 'S') THEN c.relfilenode END,"
               " CASE WHEN c.relkind IN ('r', 'm', 'i') AND c.oid NOT IN (%s)"
               " THEN c.reltablespace END,"
               " CASE WHEN c.relkind IN ('r', 'm') THEN c.reltoastrelid END,"
               " CASE WHEN c.relkind IN ('r', 'm') THEN c.relfrozenxid END,"
               " CASE WHEN c.relkind IN ('r', 'm') THEN %s END, %s"
               " FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace" AS_INDEX
               "WHERE (" USER_SCHEMA " OR c.oid IN (%s)) AND " DUMPED_INDEX " ORDER BY 2",
               major_transferred_catalogs(scope->old_major, scope->new_major),
               since(scope, FEATURE_MULTIXACT_AGES, "c.relminmxid", "0"),
               since(scope, FEATURE_MATERIALIZED_VIEWS, "c.relispopulated", "true"),
               major_transferred_catalogs(scope->old_major, scope->new_major));
}

static void query_toast(const FactScope *scope, Buf *out)
{
    buf_format(out,
               "c.oid, " RELATION_NAME ", t.relfilenode, t.reltablespace, t.relfrozenxid, %s,"
               " x.oid, x.relfilenode FROM pg_class t"
               " JOIN pg_index i ON i.indrelid = t.oid AND i.indisvalid"
               " JOIN pg_class x ON x.oid = i.indexrelid"
               " JOIN pg_class c ON c.reltoastrelid = t.oid" IN_SCHEMA
               "c.relnamespace WHERE t.relkind = 't' AND c.relkind IN ('r', 'm') ORDER BY 2",
               since(scope, FEATURE_MULTIXACT_AGES, "t.relminmxid", "0"));
}

/* initdb numbers the types from 10000 on, those of information_schema among them, anew in each
 * major. */
#define COLUMN_TYPE                                                                                \
    "CASE WHEN atttypid < 10000 OR atttypid NOT IN (SELECT t.oid FROM pg_type t"                   \
    " JOIN pg_namespace s ON s.oid = t.typnamespace"                                               \
    " WHERE s.nspname IN ('pg_catalog', 'information_schema')) THEN atttypid END"

/*
 * A missing value only has to be there if it may print differently: any of 11, for its floats, and
 * those of "char", aclitem and jsonpath.
 */
static void query_columns(const FactScope *scope, Buf *out)
{
    buf_format(out,
               "c.oid::int8 * 2048 + attnum, concat(" RELATION_NAME ", '.', CASE WHEN attisdropped"
               " THEN concat('(dropped ', attnum, ')') ELSE attname::text END), " COLUMN_TYPE ","
               " CASE WHEN c.relkind = 'r' AND NOT attisdropped THEN atttypmod END,"
               " CASE WHEN c.relkind = 'r' THEN attlen END,"
               " CASE WHEN c.relkind = 'r' THEN attalign END,"
               " CASE WHEN c.relkind = 'r' AND NOT attisdropped AND %s THEN %s END"
               " FROM pg_attribute" OF_RELATION "attrelid WHERE " USER_COLUMN
               " AND c.relkind IN ('r', 'p', 'f', 'c') ORDER BY 2",
               since(scope, FEATURE_MISSING_VALUES, "atthasmissing", "false"),
               since(scope, FEATURE_SHORTEST_FLOATS,
                     "CASE WHEN atttypid IN (18, 1002, 1033, 1034, 4072, 4073) THEN 'present'"
                     " ELSE concat(attmissingval) END",
                     "'present'"));
}

/* These take their types from the query anew, which matters only where there are rows. */
static void query_view_columns(const FactScope *scope, Buf *out)
{
    buf_format(out,
               "c.oid::int8 * 2048 + attnum, concat(" RELATION_NAME ", '.', attname), " COLUMN_TYPE
               ", attlen, attalign FROM pg_attribute" OF_RELATION "attrelid"
               " WHERE attnum > 0 AND attrelid = ANY (ARRAY(SELECT oid FROM pg_class"
               " WHERE CASE WHEN relkind = 'm' THEN %s END)) ORDER BY 2",
               scope->restored ? "true" : "pg_relation_size(oid) > 0");
}

/*
 * Stored composite values depend on these, and the type of such a value may be a view's.  A column
 * has none if it was made under a minor release from before November 2026.
 */
static void query_column_versions(const FactScope *scope, Buf *out)
{
    buf_add_text(out, "c.oid::int8 * 2048 + attnum, concat(" RELATION_NAME ", '.', CASE WHEN"
                      " attisdropped THEN concat('(dropped ', attnum, ')') ELSE attname::text END),"
                      " substring(attoptions::text, 'pg_attver=([0-9]+)')"
                      " FROM pg_attribute" OF_RELATION "attrelid WHERE " USER_COLUMN
                      " AND attoptions::text ~ 'pg_attver=' ORDER BY 2");
}

/* Domains have arrays from 11 on; multiranges came, and sequences lost their row type, in 14. */
static void query_types(const FactScope *scope, Buf *out)
{
    buf_format(out,
               "t.oid, " TYPE_NAME ", t.typtype, CASE WHEN %s THEN t.typarray END,"
               " CASE WHEN t.typtype = 'b' THEN concat(t.typlen, ' ', t.typalign) END"
               " FROM pg_type t" IN_SCHEMA
               "t.typnamespace LEFT JOIN pg_class c ON c.oid = t.typrelid"
               " WHERE t.typisdefined AND (t.typtype <> 'b' OR t.typelem = 0) AND %s"
               " AND c.relkind IS DISTINCT FROM 'S' ORDER BY 2",
               since(scope, FEATURE_DOMAIN_ARRAYS, "true", "t.typtype <> 'd'"),
               since(scope, FEATURE_MULTIRANGES, "true", "t.typtype <> 'm'"));
}

static void query_enums(const FactScope *scope, Buf *out)
{
    buf_add_text(out, "t.oid, " TYPE_NAME ", e.enumlabel, e.oid FROM pg_enum e"
                      " JOIN pg_type t ON t.oid = e.enumtypid" IN_SCHEMA
                      "t.typnamespace ORDER BY 2, e.enumsortorder");
}

/* A parent that initdb made, as in information_schema, has another OID in each major. */
static void query_inheritance(const FactScope *scope, Buf *out)
{
    buf_format(out,
               "c.oid, " RELATION_NAME ", CASE WHEN inhparent >= " SQL_FIRST_USER_OID
               " THEN inhparent END,"
               " %s FROM pg_inherits" OF_RELATION "inhrelid" AS_INDEX "WHERE " DUMPED_INDEX
               " ORDER BY 2, 4",
               since(scope, FEATURE_PARTITIONS, "c.relpartbound IS NOT NULL", "false"));
}

static void query_not_null(const FactScope *scope, Buf *out)
{
    buf_format(out,
               "c.oid::int8 * 2048 + attnum, concat(" RELATION_NAME ", '.', attname)"
               " FROM pg_attribute" OF_RELATION "attrelid WHERE " USER_COLUMN
               " AND attnotnull AND (c.relkind = 'p' OR %s) ORDER BY 2",
               since(scope, FEATURE_PARTITIONS, "c.relispartition", "false"));
}

/* Whether a partitioned index is valid is worked out anew by a restore: see query_unfinished. */
static void query_indexes(const FactScope *scope, Buf *out)
{
    buf_add_text(out, "c.oid, " RELATION_NAME ", i.indrelid, i.indkey, i.indoption, i.indisunique,"
                      " c.relkind = 'I' OR i.indisvalid FROM pg_index i" OF_RELATION
                      "i.indexrelid WHERE " DUMPED_INDEX " ORDER BY 2");
}

/*
 * Before 18 no function shows the value of a sequence that was never used, and a query for each
 * would cost a good part of the restore.  So the value is read from the sequence's only page,
 * where its only row lies just before the special space.  A checkpoint must have written the
 * page, which it does not do for an unlogged sequence.
 */
static void query_sequences(const FactScope *scope, Buf *out)
{
    bool modern = major_has(scope->old_major, FEATURE_SEQUENCE_CATALOG);

    /* Until 10 the row also held the name and the options.  The new server's is always short. */
    size_t short_row = page_sequence_offset(PAGE_SEQUENCE_ROW);
    size_t long_row = page_sequence_offset(122);

    buf_add_text(out, "oid, name, encode(substr(row, 1, 8), 'hex'),"
                      " get_byte(row, length(row) - 1), last FROM (SELECT c.oid, " RELATION_NAME
                      " AS name, CASE WHEN c.relpersistence = 'p' THEN"
                      " pg_read_binary_file(pg_relation_filepath(c.oid),"
                      " " SQL_SETTING("block_size") " - ");
    if (modern)
        buf_format(out, "%zu, 17", short_row);
    else
        buf_format(out,
                   "CASE WHEN c.relnatts = 3 THEN %zu ELSE %zu END,"
                   " CASE WHEN c.relnatts = 3 THEN 17 ELSE 58 END",
                   short_row, long_row - 64);
    buf_format(out,
               ") END AS row, CASE WHEN c.relpersistence = 'u' THEN %s END AS last"
               " FROM pg_class c" IN_SCHEMA
               "c.relnamespace WHERE c.relkind = 'S' AND %s OFFSET 0) s ORDER BY 2",
               since(scope, FEATURE_UNLOGGED_SEQUENCES, "pg_sequence_last_value(c.oid)", "0"),
               scope->sequence_values ? "true" : "false");
}

/*
 * Only who may do what is compared.  The default may be spelled out or left NULL, the order of
 * grants may change, a grantor who has become a superuser grants as the owner, and majors quote
 * the names of roles differently.  Objects share few lists, so each list is worked out once.
 */
#define OBJECT_RIGHTS                                                                                          \
    "nullif(array_to_string(ARRAY(SELECT concat(grantee, ' ', privilege_type,"                                 \
    " CASE WHEN bool_or(is_grantable) AND grantee <> lomowner THEN '*' END)"                                   \
    " FROM aclexplode(CASE WHEN array_length(lomacl, 1) > 0 THEN lomacl END) GROUP BY grantee, privilege_type" \
    " ORDER BY grantee, privilege_type COLLATE \"C\"), ','),"                                                  \
    " concat(lomowner, ' SELECT,', lomowner, ' UPDATE'))"

#define OBJECT_GROUP(column) "concat(count(*), ' with OIDs that add up to ', sum(" column "::int8))"

/*
 * Rows that are copied as they are need no comparison one by one, so each group of objects is one
 * fact, under its first member.  Where the metadata comes as files, only pg_shdepend is restored.
 */
static void query_large_objects(const FactScope *scope, Buf *out)
{
    if (major_transfers_object_metadata(scope->old_major, scope->new_major))
        buf_add_text(
            out,
            "min(objid), min(objid), refobjid, deptype, " OBJECT_GROUP(
                "objid") " FROM pg_shdepend WHERE classid = 'pg_largeobject'::regclass AND dbid = " SQL_THIS_DATABASE
                         " GROUP BY refobjid, deptype ORDER BY 2, 4, 5");
    else if (major_has(scope->new_major, FEATURE_COPIES_LARGE_OBJECTS))
        buf_add_text(
            out, "min(oid), min(oid), lomowner, CASE WHEN lomacl IS NOT NULL THEN " OBJECT_RIGHTS
                 " END, " OBJECT_GROUP(
                     "oid") " FROM pg_largeobject_metadata GROUP BY lomowner, lomacl ORDER BY 2");
    else
        buf_add_text(
            out,
            "m.oid, m.oid, lomowner, rights FROM pg_largeobject_metadata m LEFT JOIN (SELECT lomowner,"
            " lomacl, " OBJECT_RIGHTS " AS rights"
            " FROM (SELECT DISTINCT lomowner, lomacl FROM pg_largeobject_metadata"
            " WHERE lomacl IS NOT NULL) d OFFSET 0) lists USING (lomowner, lomacl) ORDER BY 2");
}

/* How keys that involve partitions are named, merged and derived differs between majors. */
static void query_keys(const FactScope *scope, Buf *out)
{
    buf_format(out,
               "c.oid, concat(" RELATION_NAME ", '.', k.conname) COLLATE \"C\", k.convalidated,"
               " t.tgrelid, t.tgfoid FROM pg_trigger t"
               " JOIN pg_constraint k ON k.oid = t.tgconstraint"
               " JOIN pg_class r ON r.oid = k.confrelid" OF_RELATION
               "k.conrelid WHERE k.contype = 'f' AND c.relkind = 'r' AND r.relkind = 'r' AND %s"
               " ORDER BY 2, 3, 5, 6",
               since(scope, FEATURE_PARTITIONED_KEYS, "NOT c.relispartition AND k.conparentid = 0",
                     since(scope, FEATURE_PARTITIONS, "NOT c.relispartition", "true")));
}

static void query_key_triggers(const FactScope *scope, Buf *out)
{
    buf_add_text(out, "c.oid, " RELATION_NAME ", t.tgfoid FROM (SELECT DISTINCT tgrelid, tgfoid"
                      " FROM pg_trigger WHERE tgisinternal AND tgconstrrelid <> 0"
                      " AND tgfoid < 10000) t" OF_RELATION
                      "t.tgrelid WHERE c.relkind = 'r' AND c.relhastriggers ORDER BY 2, 4");
}

/* To be followed by the catalog's name as a literal, and a closing parenthesis. */
#define NOT_INTERNAL                                                                               \
    " WHERE o.oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'i' AND classid = regclass "

static void query_counts(const FactScope *scope, Buf *out)
{
    static const struct {
        const char *noun;
        Feature needs;
        const char *source;
    } kinds[] = {
        {"schemas", FEATURE_NONE, "pg_namespace n WHERE " USER_SCHEMA " AND n.nspname <> 'public'"},
        {"functions", FEATURE_NONE, "pg_proc o" IN_SCHEMA "pronamespace" NOT_INTERNAL "'pg_proc')"},
        {"casts", FEATURE_NONE,
         "pg_cast o" NOT_INTERNAL "'pg_cast') AND o.oid >= " SQL_FIRST_USER_OID},
        {"operators", FEATURE_NONE, "pg_operator" IN_SCHEMA "oprnamespace WHERE oprcode::oid <> 0"},
        {"operator classes", FEATURE_NONE, "pg_opclass" IN_SCHEMA "opcnamespace"},
        {"collations", FEATURE_NONE, "pg_collation" IN_SCHEMA "collnamespace"},
        {"conversions", FEATURE_NONE, "pg_conversion" IN_SCHEMA "connamespace"},
        {"text search configurations", FEATURE_NONE, "pg_ts_config" IN_SCHEMA "cfgnamespace"},
        {"text search dictionaries", FEATURE_NONE, "pg_ts_dict" IN_SCHEMA "dictnamespace"},
        {"constraints", FEATURE_NONE,
         "pg_constraint" IN_SCHEMA "connamespace WHERE contype IN ('c', 'p', 'u', 'x')"
         " AND conindid NOT IN (SELECT c.oid FROM pg_class c JOIN pg_index i"
         " ON i.indexrelid = c.oid AND NOT (i.indisvalid AND i.indisready)"
         " WHERE NOT " DUMPED_INDEX ")"},
        {"triggers", FEATURE_NONE,
         "pg_trigger" OF_RELATION "tgrelid WHERE NOT tgisinternal"
         " AND c.oid NOT IN (SELECT inhrelid FROM pg_inherits"
         " JOIN pg_class p ON p.oid = inhparent"
         " WHERE p.relkind = 'p')"},
        {"rules", FEATURE_NONE, "pg_rewrite" OF_RELATION "ev_class"},
        {"extensions", FEATURE_NONE, "pg_extension WHERE extname <> 'plpgsql'"},
        {"foreign servers", FEATURE_NONE, "pg_foreign_server"},
        {"user mappings", FEATURE_NONE, "pg_user_mapping"},
        {"event triggers", FEATURE_EVENT_TRIGGERS, "pg_event_trigger"},
        {"policies", FEATURE_POLICIES, "pg_policy" OF_RELATION "polrelid"},
        {"extended statistics", FEATURE_EXTENDED_STATISTICS,
         "pg_statistic_ext" IN_SCHEMA
         "stxnamespace WHERE stxrelid IN (SELECT c.oid FROM pg_class c" IN_SCHEMA
         "c.relnamespace)"},
        {"publications", FEATURE_LOGICAL_REPLICATION, "pg_publication"},
        {"published tables", FEATURE_LOGICAL_REPLICATION,
         "pg_publication_rel" OF_RELATION "prrelid"},
        {"subscriptions", FEATURE_LOGICAL_REPLICATION,
         "pg_subscription JOIN pg_database d ON d.oid = subdbid"
         " WHERE d.datname = current_database()"},
    };

    buf_add_text(out, "* FROM (VALUES ");
    for (size_t i = 0; i < lengthof(kinds); i++)
        if (major_has(scope->old_major, kinds[i].needs))
            buf_format(out, "%s(%zu, '%s', (SELECT count(*) FROM %s))", i > 0 ? "," : "", i,
                       kinds[i].noun, kinds[i].source);
    buf_add_text(out, ") counts");
}

/* A row that is still parked, or was returned to the wrong place. */
static void query_orphans(const FactScope *scope, Buf *out)
{
    buf_add_text(out,
                 "0, concat(inhrelid::regclass), 'its parent does not exist' FROM pg_inherits"
                 " WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = inhparent)"
                 " UNION ALL SELECT 'o', 0, tgname::text, 'its table does not exist'"
                 " FROM pg_trigger WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = tgrelid)");
}

/* A key has two triggers on each side; a derived one, only on the side that it derives for. */
static void query_lame_keys(const FactScope *scope, Buf *out)
{
    buf_add_text(out, "0, concat(k.conrelid::regclass, '.', k.conname), 'a trigger is missing'"
                      " FROM pg_constraint k LEFT JOIN pg_trigger t ON t.tgconstraint = k.oid"
                      " AND t.tgrelid IN (k.conrelid, k.confrelid) WHERE k.contype = 'f'"
                      " GROUP BY k.oid, k.conrelid, k.conname, k.conparentid, k.convalidated"
                      " HAVING count(t.oid) <> CASE WHEN k.conparentid = 0 THEN 4 ELSE 2 END"
                      " AND (k.convalidated OR count(t.oid) > 0)");
}

static void query_unfinished(const FactScope *scope, Buf *out)
{
    buf_add_text(out, "0, i.indexrelid::regclass, 'it is invalid although complete' FROM pg_index i"
                      " WHERE NOT i.indisvalid"
                      " AND (SELECT count(*) FROM pg_inherits WHERE inhparent = i.indrelid) ="
                      " (SELECT count(*) FROM pg_inherits h WHERE h.inhparent = i.indexrelid AND"
                      " (SELECT indisvalid FROM pg_index WHERE indexrelid = h.inhrelid))");
}

/* The costly classes stand first, so that they start first. */
const FactClass fact_classes[] = {
    {FACTS_OF_SEQUENCES, COMPARE_EQUAL, "sequence", "stored value,is_called,value",
     query_sequences},
    {FACTS_OF_LARGE_OBJECTS, COMPARE_EQUAL, "large object",
     "owner,privileges,number of like objects", query_large_objects},
    {FACTS_OF_COLUMNS, COMPARE_EQUAL, "column", "type,type modifier,length,alignment,missing value",
     query_columns},
    {FACTS_OF_VIEW_COLUMNS, COMPARE_SUBSET, "materialized view's column", "", query_view_columns},
    {FACTS_OF_RELATIONS, COMPARE_EQUAL, "relation",
     "kind,persistence,file number,tablespace,TOAST table,frozen XID,oldest multixact,populated",
     query_relations},
    {'t', COMPARE_EQUAL, "TOAST table of",
     "file number,tablespace,frozen XID,oldest multixact,index,file number of the index",
     query_toast},
    {'v', COMPARE_SUBSET, "version of column", "version", query_column_versions},
    {'y', COMPARE_EQUAL, "type", "kind,array type,length and alignment", query_types},
    {'e', COMPARE_EQUAL, "enum", "label,OID of the label", query_enums},
    {'h', COMPARE_EQUAL, "inheritance of", "parent,partition bound", query_inheritance},
    {'n', COMPARE_SUBSET, "NOT NULL of column", "", query_not_null},
    {'x', COMPARE_EQUAL, "index", "table,columns,ordering,uniqueness,validity", query_indexes},
    {'k', COMPARE_SUBSET, "foreign key", "validity,table of a trigger,trigger function",
     query_keys},
    {'g', COMPARE_SUBSET, "foreign-key trigger on", "trigger function", query_key_triggers},
    {'c', COMPARE_EQUAL, "number of", "count", query_counts},
    {'d', COMPARE_EQUAL, "database", "encoding,frozen XID,oldest multixact", query_database},
    {'o', COMPARE_INVARIANT, "object", "", query_orphans},
    {'f', COMPARE_INVARIANT, "foreign key", "", query_lame_keys},
    {'u', COMPARE_INVARIANT, "index", "", query_unfinished},
};

const size_t fact_class_count = lengthof(fact_classes);

void facts_query(const FactClass *class, const FactScope *scope, Buf *out)
{
    buf_format(out, "COPY (SELECT '%c'::text, ", class->tag);
    class->query(scope, out);
    buf_add_text(out, ") TO STDOUT;\n");
}
