#include "preflight/stale_indexes.h"

#include "base/quote.h"
#include "base/sql.h"
#include "cluster/bindir.h"
#include "preflight/expressions.h"

#define DEFAULT_COLLATION "'100'::oid"

/*
 * This collation's version includes those of ICU's algorithm and of its data, so it differs between
 * any two releases of ICU.
 */
#define ICU_WITNESS                                                                                \
    "(SELECT pg_collation_actual_version(oid) FROM pg_collation WHERE collname = 'sv-x-icu'"       \
    " AND oid < " SQL_FIRST_USER_OID ")"

/* Conditions on a row of "traits". */
#define PARSES_TEXT                                                                                \
    "trait ~ '^(to_tsvector|jsonb?_(string_)?to_tsvector|(plain|phrase|websearch_)?to_tsquery"     \
    "|ts_(lexize|headline|match_t[tq]))(_byid)?$'"
#define MAKES_TRIGRAMS "trait ~ '^((gin|gist)_trgm_ops|show_trgm|(strict_)?(word_)?similarity.*)$'"
#define FOLDS_LABELS "trait ~ '^(gist__?ltree_ops|_?ltq_r?regex|_?lt_q_r?regex|_?ltxtq_r?exec)$'"
#define USES_CHARACTER_CLASSES                                                                     \
    "trait ~ '^(lower|upper|initcap|casefold|substring|regexp_.*|citext.*|ilike|similar.*"         \
    "|(text|bpchar|name)(ic(n?like|regex(eq|ne))|regex(eq|ne)))$'"

/* Conditions on the row of "db". */
#define OWN_PROVIDER "provider <> 'c'"
#define BUILTIN_UNICODE "provider = 'b' AND locale <> 'C'"
#define HAS_EXTENSION(name) "EXISTS (SELECT FROM pg_extension WHERE extname = '" name "')"

/* An index is stale if the upgrade brings the feature, and both conditions hold. */
typedef struct Rule {
    Feature feature;
    bool recurs;       /* every later major counts as bringing it again */
    bool changes_text; /* to_tsvector() gives other values */
    bool common;       /* it holds in any database, so that alone is no reason to look again */
    const char *database;
    const char *index;
    const char *cause;
} Rule;

static const Rule rules[] = {
    {.feature = FEATURE_PROVIDER_CASE_FOLDING,
     .changes_text = true,
     .database = OWN_PROVIDER,
     .index = PARSES_TEXT " OR " MAKES_TRIGRAMS,
     .cause = "full-text search and pg_trgm now fold case by the locale provider"},
    {.feature = FEATURE_PROVIDER_CHARACTER_CLASSES,
     .changes_text = true,
     .database = OWN_PROVIDER,
     .index = PARSES_TEXT " OR " MAKES_TRIGRAMS,
     .cause = "full-text search and pg_trgm now tell letters by the locale provider"},
    {.feature = FEATURE_SNOWBALL_2024,
     .changes_text = true,
     .common = true,
     .database = "true",
     .index = "trait = 'stemming'",
     .cause = "the stemmers of full-text search reduce some words differently"},
    {.feature = FEATURE_SNOWBALL_3,
     .changes_text = true,
     .common = true,
     .database = "true",
     .index = "trait = 'stemming'",
     .cause = "the stemmers of full-text search reduce some words differently"},
    /* The change came in a minor release, and nothing tells which release built an index. */
    {.feature = FEATURE_PROVIDER_CASE_FOLDING,
     .recurs = true,
     .database = "(" OWN_PROVIDER " OR is_multibyte AND ctype NOT IN ('C', 'POSIX'))"
                 " AND " HAS_EXTENSION("ltree"),
     .index = FOLDS_LABELS,
     .cause = "ltree now folds case by the default collation"},
    {.feature = FEATURE_PROVIDER_CHARACTER_CLASSES,
     .database = HAS_EXTENSION("fuzzystrmatch"),
     .index = "trait ~ '^(dmetaphone(_alt)?|(text_)?soundex|metaphone|difference)$'",
     .cause = "fuzzystrmatch treats characters outside ASCII differently"},
    {.feature = FEATURE_NORMALIZATION,
     .recurs = true,
     .common = true,
     .database = "true",
     .index = "trait IN ('normalize', 'is_normalized', 'unicode_assigned', 'unicode_version')",
     .cause = "normalization follows a newer version of Unicode"},
    {.feature = FEATURE_BUILTIN_PROVIDER,
     .recurs = true,
     .database = BUILTIN_UNICODE,
     .index = "(" PARSES_TEXT " OR " MAKES_TRIGRAMS " OR " USES_CHARACTER_CLASSES ")",
     .cause = "the builtin locale provider follows a newer version of Unicode"},
    {.feature = FEATURE_BUILTIN_PROVIDER,
     .recurs = true,
     .common = true,
     .database = "true",
     .index = USES_CHARACTER_CLASSES " AND id IN (SELECT id FROM collated JOIN collations"
                                     " USING (coll) WHERE " BUILTIN_UNICODE ")",
     .cause = "the builtin locale provider follows a newer version of Unicode"},
    {.feature = FEATURE_LOGGED_HASH_INDEXES,
     .database = "true",
     .index = "trait = 'method hash'",
     .cause = "hash indexes have a new format"},
};

/* Columns that some majors lack are read through JSON. */
static const char database_table[] =
    "db AS (SELECT coalesce(j->>'datlocprovider', 'c') AS provider,"
    " coalesce(j->>'datlocale', j->>'daticulocale', j->>'datcollate') AS locale,"
    " j->>'datctype' AS ctype, j->>'datcollversion' AS version, oid AS id,"
    " pg_encoding_max_length(encoding) > 1 AS is_multibyte"
    " FROM pg_database d, row_to_json(d) j WHERE datname = current_database())";

/* A partitioned index has no file.  An invalid one counts, since its build may be about to end. */
#define USER_INDEXES                                                                               \
    "SELECT indexrelid AS id, indclass, indcollation, concat(indexprs, indpred) AS tree, amname"   \
    " FROM pg_index"                                                                               \
    " JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = relam"                         \
    " WHERE indexrelid >= " SQL_FIRST_USER_OID " AND relkind = 'i'"                                \
    " AND relpersistence <> 't'"

/* A constant of type regconfig (3734) with the value 3748.  Type 3769 is regdictionary. */
#define SIMPLE_CONFIGURATION ":consttype 3734 [^{}]*:constvalue 4 . (164|-92) 14 0 0 "

/* The functions that an index calls, at any depth, and the operator classes that matter here. */
static const char traits_tables[] =
    "computed AS (" USER_INDEXES " AND (indexprs IS NOT NULL OR indpred IS NOT NULL)),"
    " inner_words AS (SELECT objid AS id, w.* FROM uses JOIN reached USING (root)"
    " JOIN words w USING (func) WHERE objid IN (SELECT id FROM computed)"
    " AND classid = 'pg_class'::regclass),"
    " calls (id, trait) AS (SELECT id, concat(proname) FROM computed,"
    " regexp_matches(tree, ':(?:op)?funcid ([0-9]+)', 'g') m, pg_proc p"
    " WHERE p.oid = oidin(textout(m[1]))"
    " UNION SELECT id, concat(name) FROM inner_words WHERE called OR name IN ('ilike', 'similar')"
    " UNION SELECT id, 'textregexeq' FROM inner_words JOIN pg_proc p ON p.oid = func"
    " WHERE prosrc ~ '~'),"
    " traits (id, trait) AS (SELECT * FROM calls UNION SELECT id, concat(opcname)"
    " FROM (" USER_INDEXES ") i, unnest(indclass) class, pg_opclass o"
    " WHERE o.oid = class AND opcname ~ 'trgm|ltree|citext'"
    " UNION SELECT id, 'method hash' FROM (" USER_INDEXES " AND amname = 'hash') i"
    /*
     * Only the configuration "simple", where it is spelled out, is sure to have no stemmer.  The
     * tree is searched, because pg_get_indexdef() would lock the table.
     */
    " UNION SELECT id, 'stemming' FROM computed WHERE id IN (SELECT id FROM calls WHERE " PARSES_TEXT
    ")"
    " AND (tree !~ '" SIMPLE_CONFIGURATION "' OR regexp_replace(tree, '" SIMPLE_CONFIGURATION
    "', '', 'g')"
    " ~ 'type (3734|3769) '"
    " OR id IN (SELECT id FROM inner_words)))";

/*
 * The collations on which an index depends.  Besides those of its keys and expressions, these are
 * the ones inside ranges and rows.  Users' functions, jsonb and text search use the default one.
 */
static const char collated_table[] =
    "collated (id, coll) AS (SELECT id, unnest(indcollation) FROM (" USER_INDEXES ") i"
    " UNION ALL SELECT id, oidin(textout(number)) FROM computed,"
    " regexp_matches(tree, ':inputcollids? (?:[(]o )?([0-9][0-9 ]*)', 'g') m,"
    " regexp_split_to_table(btrim(m[1]), ' ') number"
    " UNION ALL SELECT id, c.oid FROM inner_words JOIN pg_collation c ON collname = name"
    " WHERE lead = 'collate' UNION ALL SELECT id, " DEFAULT_COLLATION " FROM inner_words"
    " UNION ALL SELECT id, " DEFAULT_COLLATION " FROM traits"
    " WHERE " PARSES_TEXT " OR " MAKES_TRIGRAMS " OR " FOLDS_LABELS " OR trait ~ '^citext'"
    " UNION ALL SELECT id, coll FROM (" USER_INDEXES ") i JOIN pg_attribute ON attrelid = id"
    " JOIN holders ON type = atttypid WHERE amname <> 'gin')";

static const char holders_table[] =
    "holders (type, coll) AS (SELECT 'jsonb'::regtype::oid, " DEFAULT_COLLATION
    " UNION SELECT rngtypid, rngcollation FROM pg_range WHERE rngcollation <> '0'"
    " UNION SELECT reltype, attcollation FROM pg_class c JOIN pg_attribute ON attrelid = c.oid"
    " WHERE attcollation <> '0' AND relkind = 'c'"
    " UNION SELECT outer_type, coll FROM holders JOIN (SELECT typarray, oid FROM pg_type"
    " WHERE typarray <> '0' UNION ALL SELECT oid, typbasetype FROM pg_type WHERE typtype = 'd'"
    " UNION ALL SELECT reltype, atttypid FROM pg_class c JOIN pg_attribute ON attrelid = c.oid"
    " WHERE relkind = 'c') t (outer_type, type) USING (type))";

/* No dependency is recorded on the collations that are built in. */
static void add_collations(Major old_major, Buf *sql)
{
    buf_format(sql,
               ", collations (coll, provider, locale, version, actual, is_used) AS"
               " (SELECT " DEFAULT_COLLATION ", provider, locale, version, %s, true FROM db",
               major_has(old_major, FEATURE_DATABASE_COLLATION_VERSION)
                   ? "pg_database_collation_actual_version(id)"
                   : "NULL::text");
    if (major_has(old_major, FEATURE_COLLATION_VERSIONS))
        buf_add_text(
            sql,
            " UNION ALL SELECT id, j->>'collprovider', coalesce(j->>'colllocale',"
            " j->>'colliculocale', j->>'collcollate'), j->>'collversion',"
            " pg_collation_actual_version(id), id >= " SQL_FIRST_UNPINNED
            " FROM (SELECT oid AS id, row_to_json(c) AS j FROM pg_collation c"
            " WHERE collversion <> '' AND oid <> " DEFAULT_COLLATION
            " AND (oid < " SQL_FIRST_UNPINNED
            " OR oid IN (SELECT refobjid FROM pg_depend WHERE refclassid = 'pg_collation'::regclass)"
            " OR collname IN (SELECT name FROM words WHERE lead = 'collate')) OFFSET 0) c");
    buf_add_char(sql, ')');
}

/*
 * A collation has changed if the old server's library has, since the version was recorded, or if
 * the new server has another library.  ICU changes orders without changing every locale's version.
 */
static void add_changed(Major old_major, const Rows *libraries, Buf *sql)
{
    const char *icu = rows_text(libraries, 0, 0);
    const char *libc = rows_text(libraries, 0, 1);

    buf_add_text(sql, ", changed AS (SELECT coll, is_used, concat('the version of the ',"
                      " CASE provider WHEN 'i' THEN 'ICU' WHEN 'c' THEN 'libc' ELSE 'builtin' END,"
                      " ' collation \"', locale, '\" changes') AS cause FROM collations"
                      " WHERE version <> actual");
    if (!text_is_empty(icu) && major_has(old_major, FEATURE_COLLATION_VERSIONS)) {
        buf_add_text(sql, " OR provider = 'i' AND coalesce(" ICU_WITNESS ", version) <> ");
        quote_literal(sql, span_of(icu));
    }
    if (!text_is_empty(libc)) {
        buf_add_text(sql, " OR provider = 'c' AND version <> ");
        quote_literal(sql, span_of(libc));
    }
    buf_add_char(sql, ')');
}

static bool applies(const Rule *rule, Major old_major, Major new_major)
{
    return major_has(new_major, rule->feature) &&
           (rule->recurs ? old_major != new_major : !major_has(old_major, rule->feature));
}

/* The conditions on the database come first, so that most databases' indexes are never listed. */
static void add_causes(Major old_major, Major new_major, Buf *sql)
{
    buf_add_text(sql, ", causes (id, cause) AS (SELECT id, cause FROM collated JOIN changed"
                      " USING (coll) WHERE EXISTS (SELECT FROM changed)"
                      " UNION ALL SELECT '0', cause FROM changed WHERE is_used");
    for (const Rule *rule = rules; rule < rules + lengthof(rules); rule++) {
        if (!applies(rule, old_major, new_major))
            continue;
        buf_format(sql,
                   " UNION ALL SELECT id, '%s' FROM traits"
                   " WHERE EXISTS (SELECT FROM db WHERE %s) AND (%s)",
                   rule->cause, rule->database, rule->index);
        if (!rule->common)
            buf_format(sql, " UNION ALL SELECT '0', '%s' FROM db WHERE %s", rule->cause,
                       rule->database);
    }
    buf_add_char(sql, ')');
}

static void add_stale(Major new_major, Buf *sql)
{
    buf_format(
        sql,
        ", stale AS (SELECT id, concat(id::regclass) AS name, cause,"
        " indisunique OR indisexclusion AS enforces, amname, indexprs IS NOT NULL AS computed,"
        " indrelid, remedy"
        " FROM (SELECT id, min(cause) AS cause FROM causes GROUP BY 1) s"
        " LEFT JOIN (pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = relam)"
        " ON indexrelid = id"
        " LEFT JOIN (SELECT objid, " EXPRESSIONS_REMEDY " AS remedy FROM uses JOIN unfound u"
        " USING (root) WHERE classid = 'pg_class'::regclass AND %s GROUP BY 1) r ON objid = id)",
        major_has(new_major, FEATURE_SAFE_SEARCH_PATH) ? "true" : "false");
}

static void add_vectors(Major old_major, Major new_major, Buf *sql)
{
    buf_add_text(sql, ", stale_vectors AS (SELECT concat(attrelid::regclass, '.',"
                      " quote_ident(attname)) AS name, cause FROM (SELECT min(cause) AS cause"
                      " FROM (SELECT NULL::text");
    for (const Rule *rule = rules; rule < rules + lengthof(rules); rule++)
        if (rule->changes_text && applies(rule, old_major, new_major))
            buf_format(sql, " UNION ALL SELECT '%s' FROM db WHERE %s", rule->cause, rule->database);
    buf_add_text(sql, ") c (cause)) c, pg_attribute JOIN pg_class t ON t.oid = attrelid"
                      " WHERE cause IS NOT NULL AND atttypid = 'tsvector'::regtype"
                      " AND relkind IN ('r', 'm') AND relpersistence <> 't')");
}

bool stale_indexes_add_tables(Major old_major, const Cluster *new, Buf *sql, Error *error)
{
    Major new_major = bindir_major(new->bindir);
    Rows libraries = {0};

    if (new->datadir != NULL && major_has(new_major, FEATURE_COLLATION_VERSIONS) &&
        !cluster_query(new, "template1",
                       "SELECT " ICU_WITNESS " AS icu, (SELECT pg_collation_actual_version(oid)"
                       " FROM pg_collation WHERE collprovider = 'c' AND collversion <> '' LIMIT 1)",
                       &libraries, error))
        return false;
    expressions_add_tables(sql);
    buf_format(sql, ", %s, %s, %s, %s", database_table, traits_tables, holders_table,
               collated_table);
    add_collations(old_major, sql);
    add_changed(old_major, &libraries, sql);
    add_causes(old_major, new_major, sql);
    add_stale(new_major, sql);
    add_vectors(old_major, new_major, sql);
    rows_free(&libraries);
    return true;
}
