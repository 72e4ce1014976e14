#include "stage/build.h"

#include <errno.h>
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
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "io/capture.h"
#include "io/process.h"
#include "stage/checksum.h"
#include "stage/directory.h"
#include "stage/freezing.h"
#include "stage/obstacle.h"
#include "stage/pages.h"
#include "stage/stage.h"
#include "stage/transferred.h"
#include "stage/values.h"

/* The rows for large objects come with those. */
#define OWN_DEPENDENCIES "pg_shdepend WHERE dbid = " SQL_THIS_DATABASE " AND classid <> '2613'"

static const char shdepend_command[] =
    "SELECT format('INSERT INTO pg_catalog.pg_shdepend SELECT %L, * FROM ROWS FROM ("
    "pg_catalog.unnest(%L::oid[]), pg_catalog.unnest(%L::oid[]), pg_catalog.unnest(%L::int4[]),"
    " pg_catalog.unnest(%L::oid[]), pg_catalog.unnest(%L::oid[]), pg_catalog.unnest(%L::\"char\"[]));', " SQL_THIS_DATABASE
    ", array_agg(classid), array_agg(objid), array_agg(objsubid), array_agg(refclassid),"
    " array_agg(refobjid), array_agg(deptype)) FROM " OWN_DEPENDENCIES;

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
    const char *sql = arena_format(&manifest->arena,
                                   "SELECT (%s), hash, pg_get_userbyid('10') FROM (%s) s (hash)",
                                   manifest_template_query, manifest_shared_query);
    bool ok = query_one(build->endpoint, "template1", sql, &rows, error);

    manifest->bindir = path_resolve(&manifest->arena, build->bindir);
    manifest->template = arena_strdup(&manifest->arena, rows_text(&rows, 0, 0));
    manifest->shared = arena_strdup(&manifest->arena, rows_text(&rows, 0, 1));
    manifest->superuser = arena_strdup(&manifest->arena, rows_text(&rows, 0, 2));
    manifest->data_checksums = build->data_checksums;
    manifest->statistics = build->statistics;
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

/* Makes the directory of a part of the stage, and returns its path; or NULL. */
static const char *add_part(StageBuild *build, uint32_t oid, const BuildDigests *digests,
                            Error *error)
{
    Arena *arena = &build->manifest.arena;
    const char *directory = stage_database_directory(arena, build->directory, oid);
    const char *schema =
        arena_format(arena, "%" PRIu32 "\t%s\n", build->dumper, buf_text(&digests->schema));
    bool ok = (mkdir(directory, 0700) == 0 || error_file(error, "create directory", directory)) &&
              (digests->schema.length == 0 ||
               file_replace_in(directory, STAGE_DIGEST, span_of(schema), 0600, error)) &&
              (digests->traffic.length == 0 ||
               file_replace_in(directory, STAGE_TRAFFIC, buf_span(&digests->traffic), 0600, error));

    vec_push(&build->built, ((FileChecksum){path_name(directory), 0}));
    vec_push(&build->transferred, (Rows){0});
    return ok ? directory : NULL;
}

bool build_add_shared(StageBuild *build, const Census *census, const BuildDigests *digests,
                      Error *error)
{
    const char *directory = add_part(build, CENSUS_SHARED, digests, error);

    return directory != NULL &&
           add_part(build, STAGE_TEMPLATE0, &(BuildDigests){0}, error) != NULL &&
           (census->databases.count == 0 ||
            census_save(census, path_join(&build->manifest.arena, directory, STAGE_CENSUS), error));
}

static bool save_obstacle(StageBuild *build, const char *name, const char *archive,
                          const char *directory, Error *error)
{
    ArchiveReader reader = {0};
    const char *obstacle = reader_read_file(&reader, archive) == READ_DONE
                               ? obstacle_find(reader.archive, build->major)
                               : "its archive is not one that pg_hoist reads";

    reader_free(&reader);
    return (obstacle != NULL || find_obstacle(build, name, &obstacle, error)) &&
           (obstacle == NULL ||
            file_replace_in(directory, STAGE_OBSTACLE, span_of(obstacle), 0600, error));
}

bool build_add(StageBuild *build, uint32_t oid, const char *name, const char *archive,
               const BuildDigests *digests, Error *error)
{
    Arena *arena = &build->manifest.arena;
    const char *directory = add_part(build, oid, digests, error);
    const char *principals = arena_format(
        arena,
        "SELECT word FROM (%s) p WHERE oid IN (SELECT refobjid FROM " OWN_DEPENDENCIES
        " UNION SELECT '10' UNION SELECT reltablespace FROM pg_class UNION SELECT dattablespace FROM pg_database"
        " WHERE datname = current_database())",
        manifest_principals_query);
    Rows rows = {0};
    bool ok = directory != NULL && save_obstacle(build, name, archive, directory, error) &&
              (rename(archive, path_join(arena, directory, STAGE_ARCHIVE)) == 0 ||
               error_file(error, "move file", archive)) &&
              save_rows(build, name, shdepend_command, path_join(arena, directory, STAGE_SHDEPEND),
                        error) &&
              save_rows(build, name, principals, path_join(arena, directory, STAGE_ROLES), error) &&
              save_rows(build, name, database_command, path_join(arena, directory, STAGE_DATABASE),
                        error) &&
              save_values(build, name, path_join(arena, directory, STAGE_VALUES), error) &&
              transferred_list(build->endpoint, name,
                               &build->transferred.items[build->built.count - 1], error) &&
              query_one(build->endpoint, name, libraries, &rows, error);

    for (size_t i = 0; ok && i < rows.count; i++)
        ok = add_program(build, rows_text(&rows, i, 0), error);
    rows_free(&rows);
    return ok;
}

static const char *aside_of(StageBuild *build, size_t index)
{
    return arena_format(&build->manifest.arena, "%s/%s.aside", build->directory,
                        build->built.items[index].name);
}

bool build_prepare_transfer(StageBuild *build, Error *error)
{
    Rows rows = {0};
    bool ok = query_run(
        build->endpoint, "template1",
        (const char *[]){
            "CHECKPOINT",
            "SELECT t.oid, current_setting('block_size'), rolpassword IS NOT NULL"
            " FROM pg_tablespace t, pg_authid a WHERE spcname <> 'pg_global' AND a.oid = '10'",
            NULL},
        &rows, error);

    build->page_size = rows_number(&rows, 0, 1);
    build->manifest.has_password = text_is(rows_text(&rows, 0, 2), "t");
    for (size_t i = 0; i < rows.count; i++)
        vec_push(&build->manifest.tablespaces, (uint32_t)rows_number(&rows, i, 0));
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

typedef bool Visitor(StageBuild *build, const char *database, uint32_t tablespace,
                     const char *directory, Error *error);

static bool each_directory(StageBuild *build, Visitor *visitor, Error *error)
{
    vec_each (database, &build->built) {
        uint32_t oid = (uint32_t)strtoul(database->name, NULL, 10);

        vec_each (each, &build->manifest.tablespaces) {
            uint32_t tablespace =
                oid == CENSUS_SHARED && *each == DEFAULT_TABLESPACE ? GLOBAL_TABLESPACE : *each;
            const char *directory =
                datadir_of_database(&build->manifest.arena, build->datadir, tablespace, oid);

            if (file_exists(directory) &&
                !visitor(build, database->name, tablespace, directory, error))
                return false;
        }
    }
    return true;
}

/* The relation map stays as it is.  The cache init file would describe rows that then change. */
static bool detach_directory(StageBuild *build, const char *database, uint32_t tablespace,
                             const char *directory, Error *error)
{
    Arena arena = {0};
    Args names = {0};
    bool ok = tree_remove(path_join(&arena, directory, "pg_internal.init")) &&
              file_list(directory, &names);

    if (!ok)
        error_file(error, "read directory", directory);
    vec_each (name, &names)
        if (ok && **name >= '0' && **name <= '9')
            ok = pages_detach(path_join(&arena, directory, *name), build->page_size,
                              strchr(*name, '_') == NULL, error);
    args_free(&names);
    arena_free(&arena);
    return ok;
}

/* Without a control file, no server can be started on the stage. */
static bool keep_directory(StageBuild *build, const char *database, uint32_t tablespace,
                           const char *directory, Error *error)
{
    Arena *arena = &build->manifest.arena;
    const char *target =
        arena_format(arena, "%s/%s/%" PRIu32, build->directory, database, tablespace);

    return (tree_remove(path_join(arena, directory, path_name(CONTROL_FILE))) &&
            rename(directory, target) == 0) ||
           error_file(error, "move files to", target);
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

bool build_detach(StageBuild *build, const Cluster *scratch, const char *private_directory,
                  Error *error)
{
    Control control = {0};

    for (size_t i = 0; i < build->built.count; i++)
        if (!transferred_undo(build->datadir, &build->transferred.items[i], aside_of(build, i),
                              error))
            return false;

    bool ok = freezing_run(scratch, private_directory, error) &&
              control_read(&control, build->bindir, build->datadir, error) &&
              each_directory(build, detach_directory, error) &&
              (!build->data_checksums || recompute_checksums(build, error));
    if (ok) {
        build->manifest.next_xid = control_counters(&control).next_xid;
        build->manifest.next_multixact = control_next_multixact(&control);
    }
    control_free(&control);
    return ok;
}

bool build_finish(StageBuild *build, const char *working_directory, Error *error)
{
    Manifest *manifest = &build->manifest;
    const char *updates = path_join(&manifest->arena, working_directory, STAGE_EXTENSION_UPDATES);
    const char *shared =
        stage_database_directory(&manifest->arena, build->directory, CENSUS_SHARED);

    if (rename(updates, path_join(&manifest->arena, shared, STAGE_EXTENSION_UPDATES)) != 0 &&
        errno != ENOENT)
        return error_file(error, "move file", updates);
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
    map_free(&build->libraries);
}
