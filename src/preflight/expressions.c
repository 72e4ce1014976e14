#include "preflight/expressions.h"

#include <stdlib.h>

#include "base/major.h"
#include "base/sql.h"
#include "cluster/datadir.h"
#include "server/postmaster.h"

/* The patterns have no backslashes, so that standard_conforming_strings does not matter. */
#define NAME "(\"[^\"]+\"|[[:alpha:]_][[:alnum:]_$]*)"
#define PLAIN(name)                                                                                \
    "(CASE WHEN " name " ~ '^\"' THEN btrim(" name ", '\"') ELSE lower(" name ") END)::name"

/* The text of "pg_proc p", less comments and strings.  A body in standard SQL is stored parsed. */
#define BODY                                                                                       \
    "regexp_replace(CASE WHEN p.prosrc = '' THEN pg_get_functiondef(p.oid) ELSE p.prosrc END,"     \
    " concat('--[^', chr(10), ']*|/[*]([^*]|[*]+[^*/])*[*]+/|''[^'']*'''), ' ', 'g')"

#define WORDS                                                                                      \
    "LATERAL (SELECT lower(m[1]), " PLAIN("m[2]") ", " PLAIN(                                      \
        "m[3]") ", m[4] IS NOT NULL"                                                               \
                " FROM regexp_matches(" BODY                                                       \
                ", '(::|[[:<:]](?:from|join|collate)[[:>:]])?[[:space:]]*"                         \
                "(?:" NAME "[.])?" NAME                                                            \
                "[[:space:]]*([(])?', 'gi') m) w (lead, space, name, called)"

#define HAS_TEXT "p.prolang IN (SELECT oid FROM pg_language WHERE lanname IN ('sql', 'plpgsql'))"
#define SETS_PATH "EXISTS (SELECT FROM unnest(p.proconfig) s WHERE s ~* '^search_path=')"

/* 3381 is pg_statistic_ext, which the oldest majors lack. */
static const char uses[] =
    "uses (classid, objid, root) AS (SELECT DISTINCT classid, objid, coalesce(oprcode::oid, refobjid)"
    " FROM pg_depend LEFT JOIN pg_operator o ON refclassid = 'pg_operator'::regclass"
    " AND o.oid = refobjid WHERE classid IN ('pg_class'::regclass, '3381')"
    " AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass)"
    " AND refobjid >= " SQL_FIRST_USER_OID ")";

static const char reached[] =
    "reached (root, func, has_path) AS (SELECT root, root, " SETS_PATH
    " FROM uses JOIN pg_proc p ON p.oid = root UNION SELECT root, callee.id, has_path OR callee.path"
    " FROM reached JOIN pg_proc p ON p.oid = func AND " HAS_TEXT ", " WORDS ", LATERAL"
    " (SELECT p.oid, " SETS_PATH " FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace"
    " WHERE w.called AND proname = w.name AND nspname = coalesce(w.space, nspname)"
    " AND p.oid >= " SQL_FIRST_USER_OID " OFFSET 0) callee (id, path))";

static const char words[] = "words AS (SELECT DISTINCT p.oid AS func, w.* FROM pg_proc p, " WORDS
                            " WHERE p.oid IN (SELECT func FROM reached) AND " HAS_TEXT ")";

/* Dictionaries and configurations of text search are named in strings, as first arguments. */
static const char unfound[] =
    "unfound (root, func, name, space) AS (SELECT root, func, name, min(concat(nspname))"
    " FROM reached JOIN (SELECT func, name, home FROM words, LATERAL"
    " (SELECT pronamespace FROM pg_proc WHERE called AND proname = name"
    " UNION SELECT typnamespace FROM pg_type WHERE lead = '::' AND typname = name"
    " UNION SELECT relnamespace FROM pg_class WHERE lead IN ('from', 'join') AND NOT called"
    " AND relname = name AND relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't'"
    " UNION SELECT collnamespace FROM pg_collation WHERE lead = 'collate' AND collname = name)"
    " o (home) WHERE space IS NULL UNION SELECT p.oid, name, home FROM pg_proc p,"
    " (SELECT dictname, dictnamespace FROM pg_ts_dict UNION SELECT cfgname, cfgnamespace"
    " FROM pg_ts_config) o (name, home) WHERE p.oid IN (SELECT func FROM words)"
    " AND strpos(prosrc, concat('(''', name, '''')) > 0) named USING (func)"
    " JOIN pg_namespace n ON n.oid = home WHERE NOT has_path GROUP BY 1, 2, 3"
    " HAVING bool_and(nspname <> 'pg_catalog'))";

void expressions_add_tables(Buf *sql)
{
    buf_format(sql, "WITH RECURSIVE %s, %s, %s, %s", uses, reached, words, unfound);
}

/*
 * The planner expects much of a recursive query, and compiling it would take seconds.  Whole
 * catalogs are joined, and stale statistics must not turn that into nested loops.
 */
const char *expressions_options(const Cluster *cluster)
{
    return major_has(datadir_major(cluster->datadir), FEATURE_JIT)
               ? "-c enable_nestloop=off -c jit=off"
               : "-c enable_nestloop=off";
}

/* Large catalogs take longer than cluster_query() allows, so only the waits are limited. */
bool expressions_ask(const Cluster *cluster, const char *database, const char *sql, Rows *rows,
                     Error *error)
{
    const char *own = expressions_options(cluster);
    const char *given = cluster->endpoint.options ? cluster->endpoint.options : getenv("PGOPTIONS");
    Cluster asked = *cluster;
    Arena arena = {0};

    asked.options = arena_format(&arena, "%s %s", cluster->options, own);
    asked.endpoint.options = arena_format(&arena, "%s %s", given ? given : "", own);
    if (postmaster_is_running(cluster->datadir))
        sql = arena_format(
            &arena, "BEGIN; SET statement_timeout = 0; SET lock_timeout = '10s'; COMMIT; %s", sql);

    bool ok = cluster_query(&asked, database, sql, rows, error);
    arena_free(&arena);
    return ok;
}
