#include "stage/build.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "archive/reader.h"
#include "base/file.h"
#include "base/path.h"
#include "base/sql.h"
#include "base/tree.h"
#include "cluster/datadir.h"
#include "io/capture.h"
#include "io/process.h"
#include "stage/checksum.h"
#include "stage/directory.h"
#include "stage/obstacle.h"
#include "stage/pages.h"
#include "stage/stage.h"
#include "stage/transferred.h"
#include "stage/values.h"

/*
 * Large objects come from the real dump.  Frozen XIDs from the old cluster mean nothing here and
 * would mislead VACUUM about wraparound, so they give way to harmless ones until the refresh.
 */
static const char strip[] =
    "DELETE FROM pg_largeobject_metadata;"
    "DELETE FROM pg_shdepend WHERE dbid = " SQL_THIS_DATABASE
    " AND classid = 'pg_largeobject'::regclass;"
    "DELETE FROM pg_description WHERE classoid = 'pg_largeobject'::regclass;"
    "DELETE FROM pg_seclabel WHERE classoid = 'pg_largeobject'::regclass;"
    "UPDATE pg_class SET (relfrozenxid, relminmxid) = (SELECT datfrozenxid, datminmxid FROM pg_database"
    " WHERE datname = 'template0') WHERE relkind IN ('r', 'm', 't') AND (oid >= " SQL_FIRST_USER_OID
    " OR oid IN ('pg_largeobject'::regclass, 'pg_largeobject_metadata'::regclass));"
    "UPDATE pg_database SET (datfrozenxid, datminmxid) = (SELECT datfrozenxid, datminmxid FROM pg_database"
    " WHERE datname = 'template0')";

/*
 * Only the catalogs are vacuumed, and never with FULL, which would give them new file numbers.
 * They are analyzed first, because autovacuum will see no activity in a database that comes from
 * the stage.
 */
static const char vacuum_commands[] =
    "SELECT 'ANALYZE ' || list, 'VACUUM (FREEZE, INDEX_CLEANUP ON, DISABLE_PAGE_SKIPPING) ' || list"
    " FROM (SELECT string_agg(concat(oid::regclass), ',') AS list FROM pg_class"
    " WHERE oid < " SQL_FIRST_USER_OID " AND relkind = 'r' AND NOT relisshared) catalogs";

static const char shdepend_command[] =
    "SELECT format('INSERT INTO pg_catalog.pg_shdepend SELECT %L, * FROM ROWS FROM ("
    "pg_catalog.unnest(%L::oid[]), pg_catalog.unnest(%L::oid[]), pg_catalog.unnest(%L::int4[]),"
    " pg_catalog.unnest(%L::oid[]), pg_catalog.unnest(%L::oid[]), pg_catalog.unnest(%L::\"char\"[]));', " SQL_THIS_DATABASE
    ", array_agg(classid), array_agg(objid), array_agg(objsubid), array_agg(refclassid),"
    " array_agg(refobjid), array_agg(deptype)) FROM pg_shdepend WHERE dbid = " SQL_THIS_DATABASE;

/*
 * This saves the database's row as CREATE DATABASE leaves it, but closed to connections and under
 * an ASCII name.  If another column is not ASCII, no row is saved, since its encoding could differ.
 * The transaction is never committed.
 */
static const char database_command[] =
    "BEGIN; WITH fresh AS (UPDATE pg_database SET (datname, datdba, datacl, datconnlimit, datistemplate,"
    " datallowconn) = (concat('pg_hoist ', oid), '10', NULL, -1, false, false)"
    " WHERE datname = current_database() RETURNING concat(pg_database) AS text)"
    " SELECT format('INSERT INTO pg_catalog.pg_database SELECT (%L::pg_catalog.pg_database).*;', text)"
    " FROM fresh WHERE text ~ '^[ -~]*$'";

static const char catalog_heaps[] =
    "SELECT concat(" SQL_THIS_DATABASE ", '/', pg_relation_filenode(oid)) FROM pg_class"
    " WHERE oid < " SQL_FIRST_USER_OID " AND relkind IN ('r', 't') AND NOT relisshared";

/* Every file that the server might load for a function, wherever its search path leads. */
static const char libraries[] =
    "SELECT DISTINCT path FROM (SELECT DISTINCT probin FROM pg_proc WHERE oid >= " SQL_FIRST_USER_OID
    ") p, pg_config(),"
    " unnest(string_to_array('$libdir:' || current_setting('dynamic_library_path'), ':')) directory,"
    " unnest('{\"\", .so}'::text[]) suffix, concat(CASE WHEN probin ~ '^/' THEN probin"
    " ELSE replace(directory, '$libdir', setting) || '/' || regexp_replace(probin, '^[$]libdir/', '')"
    " END, suffix) path WHERE name = 'PKGLIBDIR' AND NOT (pg_stat_file(path, true)).isdir AND probin <> ''";

static bool add_program(StageBuild *build, const char *path, Error *error)
{
    Manifest *manifest = &build->manifest;
    uint32_t *seen = map_slot(&build->libraries, span_of(path));
    FileChecksum program = {arena_strdup(&manifest->arena, path), 0};

    if (*seen != MAP_NONE)
        return true;
    *seen = 1;
    if (!checksum_of_path(program.name, &program.checksum))
        return error_file(error, "read file", program.name);
    vec_push(&manifest->programs, program);
    return true;
}

bool build_begin(StageBuild *build, Error *error)
{
    Manifest *manifest = &build->manifest;
    Rows rows = {0};
    bool ok = query_one(build->endpoint, "template1", manifest_template_query, &rows, error);

    manifest->bindir = path_resolve(&manifest->arena, build->bindir);
    manifest->template = arena_strdup(&manifest->arena, rows_text(&rows, 0, 0));
    manifest->data_checksums = build->data_checksums;
    rows_free(&rows);
    return ok &&
           add_program(build, path_join(&manifest->arena, build->bindir, "postgres"), error) &&
           (checksum_of_path(path_join(&manifest->arena, build->bindir, "pg_dump"),
                             &build->dumper) ||
            error_file(error, "read pg_dump in", build->bindir)) &&
           (mkdir(build->directory, 0700) == 0 ||
            error_file(error, "create directory", build->directory));
}

/* A file number is unique only within a tablespace, but a stage is renumbered as a whole. */
static bool find_obstacle(StageBuild *build, const char *name, const char **obstacle, Error *error)
{
    Rows rows = {0};
    bool ok = query_one(build->endpoint, name,
                        "SELECT FROM pg_class WHERE relfilenode <> 0"
                        " GROUP BY relfilenode HAVING count(*) > 1",
                        &rows, error);

    if (rows.count > 0)
        *obstacle = "two of its relations have the same file number";
    rows_free(&rows);
    return ok;
}

static bool save_rows(StageBuild *build, const char *database, const char *sql, const char *path,
                      Error *error)
{
    Rows rows = {0};
    Buf text = {0};
    bool ok = query_one(build->endpoint, database, sql, &rows, error);

    for (size_t i = 0; i < rows.count; i++)
        buf_format(&text, "%s\n", rows_text(&rows, i, 0));
    ok = ok && file_replace(path, buf_span(&text), 0600, error);
    buf_free(&text);
    rows_free(&rows);
    return ok;
}

static void add_line(void *text, Span line)
{
    buf_add_line(text, line);
}

static bool save_values(StageBuild *build, const char *database, const char *path, Error *error)
{
    Buf sql = {0};
    Buf text = {0};

    values_query_staged(&sql);

    bool ok = query_copy(build->endpoint, database, sql.data, add_line, &text, error) &&
              file_replace(path, buf_span(&text), 0600, error);
    buf_free(&sql);
    buf_free(&text);
    return ok;
}

static bool save_digest(StageBuild *build, const char *digest, const char *path, Error *error)
{
    return text_is_empty(digest) ||
           file_replace(path,
                        span_of(arena_format(&build->manifest.arena, "%" PRIu32 "\t%s\n",
                                             build->dumper, digest)),
                        0600, error);
}

static bool freeze(StageBuild *build, uint32_t oid, const char *name, const char *archive,
                   const char *digest, Error *error)
{
    Arena *arena = &build->manifest.arena;
    const Endpoint *endpoint = build->endpoint;
    FileChecksum database = {arena_format(arena, "%" PRIu32, oid), 0};
    const char *directory = path_join(arena, build->directory, database.name);
    const char *principals = arena_format(
        arena,
        "SELECT word FROM (%s) p WHERE oid IN (SELECT refobjid FROM pg_shdepend WHERE dbid = " SQL_THIS_DATABASE
        " UNION SELECT '10' UNION SELECT reltablespace FROM pg_class UNION SELECT dattablespace FROM pg_database"
        " WHERE datname = current_database())",
        manifest_principals_query);
    Rows rows = {0};
    bool ok = (mkdir(directory, 0700) == 0 &&
               rename(archive, path_join(arena, directory, STAGE_ARCHIVE)) == 0) ||
              error_file(error, "fill directory", directory);

    ok = ok &&
         query_run(endpoint, name, (const char *[]){strip, vacuum_commands, NULL}, &rows, error) &&
         query_run(endpoint, name, (const char *const *)rows.values.items, NULL, error) &&
         save_rows(build, name, shdepend_command, path_join(arena, directory, STAGE_SHDEPEND),
                   error) &&
         save_rows(build, name, principals, path_join(arena, directory, STAGE_ROLES), error) &&
         save_rows(build, name, database_command, path_join(arena, directory, STAGE_DATABASE),
                   error) &&
         save_values(build, name, path_join(arena, directory, STAGE_VALUES), error) &&
         save_digest(build, digest, path_join(arena, directory, STAGE_DIGEST), error) &&
         query_one(endpoint, name, catalog_heaps, &rows, error);
    for (size_t i = 0; ok && i < rows.count; i++)
        *map_slot(&build->catalog_heaps, span_of(rows_text(&rows, i, 0))) = 1;
    ok = ok && query_one(endpoint, name, libraries, &rows, error);
    for (size_t i = 0; ok && i < rows.count; i++)
        ok = add_program(build, rows_text(&rows, i, 0), error);
    ok = ok && transferred_list(endpoint, name, &rows, error);
    vec_push(&build->built, database);
    vec_push(&build->transferred, rows);
    return ok;
}

bool build_add(StageBuild *build, uint32_t oid, const char *name, const char *archive,
               const char *digest, const char **obstacle, Error *error)
{
    ArchiveReader reader = {0};

    *obstacle = reader_read_file(&reader, archive) == READ_DONE
                    ? obstacle_find(reader.archive, build->major)
                    : "its archive is not one that pg_hoist reads";
    reader_free(&reader);
    if (*obstacle == NULL && !find_obstacle(build, name, obstacle, error))
        return false;
    return *obstacle != NULL || freeze(build, oid, name, archive, digest, error);
}

/* The manifest does not say which database uses which library, so all are kept. */
bool build_keep(StageBuild *build, const Manifest *earlier, uint32_t oid, Error *error)
{
    FileChecksum database = *manifest_find(earlier, oid);

    database.name = arena_strdup(&build->manifest.arena, database.name);
    vec_push(&build->manifest.databases, database);
    vec_each (program, &earlier->programs)
        if (!add_program(build, program->name, error))
            return false;
    return true;
}

static const char *aside_of(StageBuild *build, size_t index)
{
    return arena_format(&build->manifest.arena, "%s/%s.aside", build->directory,
                        build->built.items[index].name);
}

bool build_prepare_transfer(StageBuild *build, Error *error)
{
    Rows rows = {0};
    bool ok =
        query_run(build->endpoint, "template1",
                  (const char *[]){"CHECKPOINT",
                                   "SELECT oid, current_setting('block_size') FROM pg_tablespace"
                                   " WHERE spcname <> 'pg_global'",
                                   NULL},
                  &rows, error);

    build->page_size = rows_number(&rows, 0, 1);
    for (size_t i = 0; i < rows.count; i++)
        args_add(&build->tablespaces, rows_text(&rows, i, 0));
    rows_free(&rows);
    for (size_t i = 0; ok && i < build->built.count; i++) {
        Buf omitted = {0};

        ok = transferred_set_aside(build->datadir, &build->transferred.items[i], build->page_size,
                                   aside_of(build, i), &omitted, error) &&
             file_replace_in(
                 path_join(&build->manifest.arena, build->directory, build->built.items[i].name),
                 STAGE_OMITTED, buf_span(&omitted), 0600, error);
        buf_free(&omitted);
    }
    return ok;
}

typedef bool Visitor(StageBuild *build, const char *database, const char *tablespace,
                     const char *directory, Error *error);

static bool each_directory(StageBuild *build, Visitor *visitor, Error *error)
{
    vec_each (database, &build->built) {
        vec_each (tablespace, &build->tablespaces) {
            const char *directory = datadir_of_database(
                &build->manifest.arena, build->datadir, (uint32_t)strtoul(*tablespace, NULL, 10),
                (uint32_t)strtoul(database->name, NULL, 10));

            if (file_exists(directory) &&
                !visitor(build, database->name, *tablespace, directory, error))
                return false;
        }
    }
    return true;
}

/* The relation map stays as it is.  The cache init file would describe rows that then change. */
static bool detach_directory(StageBuild *build, const char *database, const char *tablespace,
                             const char *directory, Error *error)
{
    Arena arena = {0};
    Args names = {0};
    bool ok = tree_remove(path_join(&arena, directory, "pg_internal.init")) &&
              file_list(directory, &names);

    if (!ok)
        error_file(error, "read directory", directory);
    vec_each (name, &names) {
        const char *first_segment =
            arena_format(&arena, "%s/%.*s", database, (int)strcspn(*name, "."), *name);

        if (ok && **name >= '0' && **name <= '9')
            ok = pages_detach(path_join(&arena, directory, *name), build->page_size,
                              map_get(&build->catalog_heaps, span_of(first_segment)) != MAP_NONE,
                              error);
    }
    args_free(&names);
    arena_free(&arena);
    return ok;
}

static bool keep_directory(StageBuild *build, const char *database, const char *tablespace,
                           const char *directory, Error *error)
{
    const char *target =
        arena_format(&build->manifest.arena, "%s/%s/%s", build->directory, database, tablespace);

    return rename(directory, target) == 0 || error_file(error, "move files to", target);
}

/* Turning checksums off and on again has PostgreSQL's own program compute them all. */
static bool recompute_checksums(StageBuild *build, Error *error)
{
    Arena *arena = &build->manifest.arena;
    char *arguments[] = {path_join(arena, build->bindir, "pg_checksums"), "--disable", "--no-sync",
                         arena_strdup(arena, build->datadir), NULL};
    Buf output = {0};
    bool ok = capture_program(arguments, NULL, &output, error);

    arguments[1] = "--enable";
    ok = ok && capture_program(arguments, NULL, &output, error);
    buf_free(&output);
    return ok;
}

bool build_detach(StageBuild *build, Error *error)
{
    for (size_t i = 0; i < build->built.count; i++)
        if (!transferred_undo(build->datadir, &build->transferred.items[i], aside_of(build, i),
                              error))
            return false;
    return each_directory(build, detach_directory, error) &&
           (!build->data_checksums || build->built.count == 0 || recompute_checksums(build, error));
}

bool build_finish(StageBuild *build, Error *error)
{
    Manifest *manifest = &build->manifest;

    if (!each_directory(build, keep_directory, error))
        return false;
    vec_each (database, &build->built) {
        const char *directory = path_join(&manifest->arena, build->directory, database->name);

        if (!checksum_of_path(directory, &database->checksum))
            return error_file(error, "read directory", directory);
        vec_push(&manifest->databases, *database);
    }
    return stage_directory_replace(build->stage, build->directory, manifest, error);
}

void build_free(StageBuild *build)
{
    manifest_free(&build->manifest);
    free(build->built.items);
    vec_each (files, &build->transferred)
        rows_free(files);
    free(build->transferred.items);
    args_free(&build->tablespaces);
    map_free(&build->catalog_heaps);
    map_free(&build->libraries);
}
