#include "copy/catalog_copy.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/page.h"
#include "base/path.h"
#include "base/signals.h"
#include "base/sql.h"
#include "base/tree.h"
#include "cluster/datadir.h"
#include "config/config_tree.h"
#include "copy/snapshot.h"

#define MOST_ATTEMPTS 4

/* pg_upgrade doubles them, and some file systems allow only 1,024. */
#define LINKS_PER_FILE 100

/* Besides what grows with the schema: initdb's catalogs, the statistics, and the WAL. */
#define BYTES_PER_DATABASE ((uint64_t)10 << 20)
#define BYTES_PER_CATALOG_BYTE 2
#define BYTES_PER_RELATION 4096
#define WAL_BYTES ((uint64_t)192 << 20)

/*
 * Only the settings that decide what pg_dump reads and writes are taken from production, since any
 * other could lead back there.  An access method may need its library to be preloaded, and a commit
 * that a subscription has applied needs room for its origin.
 */
static const char settings_query[] =
    "SELECT name, reset_val FROM pg_settings WHERE source IN ('configuration file', 'command line',"
    " 'environment variable') AND name IN ('array_nulls', 'backslash_quote', 'bytea_output', 'DateStyle',"
    " 'default_text_search_config', 'dynamic_library_path', 'extension_control_path', 'IntervalStyle',"
    " 'lc_monetary', 'lc_numeric', 'lc_time', 'max_active_replication_origins', 'max_replication_slots',"
    " 'max_stack_depth', 'max_wal_senders', 'shared_preload_libraries', 'standard_conforming_strings', 'TimeZone',"
    " 'timezone_abbreviations', 'transform_null_equals', 'wal_level', 'xmlbinary', 'xmloption')";

static const char own_settings[] = "fsync = off\nfull_page_writes = off\nautovacuum = off\n"
                                   "shared_buffers = 128MB\n";

static const char relations_query[] = SNAPSHOT_RELATIONS(
    SNAPSHOT_HAS_CONTENTS ", relkind = 'm' AND relispopulated, relkind = 'S', relname");

enum {
    RELATION_HAS_CONTENTS = 3,
    RELATION_IS_POPULATED,
    RELATION_IS_SEQUENCE,
    RELATION_NAME,
};

uint64_t catalog_copy_size(const CatalogCopy *copy, const RelationCounts *counts)
{
    const Cluster *live = copy->live;
    static const char *const copied_twice[] = {"pg_xact", "pg_clog", "pg_multixact"};
    Arena arena = {0};
    uint64_t bytes = WAL_BYTES;

    vec_each (database, counts)
        if (map_get(&copy->left_out, map_key(&database->oid)) == MAP_NONE)
            bytes += BYTES_PER_DATABASE + database->bytes * BYTES_PER_CATALOG_BYTE +
                     database->relations * BYTES_PER_RELATION;
    for (size_t i = 0; i < lengthof(copied_twice); i++)
        bytes += 2 * tree_size(path_join(&arena, live->datadir, copied_twice[i]));
    arena_free(&arena);
    return bytes;
}

/* A library may refuse to load without its own settings, so the last attempt goes without any. */
static bool configure(CatalogCopy *copy, bool preloads, Error *error)
{
    const char *datadir = copy->cluster.datadir;
    Rows settings = {0};
    Buf text = {0};
    bool ok = query_one(&copy->live->endpoint, "template1", settings_query, &settings, error);

    buf_add_text(&text, own_settings);
    for (size_t i = 0; i < settings.count; i++) {
        buf_format(&text, "%s = ", rows_text(&settings, i, 0));
        config_tree_quote(&text, rows_text(&settings, i, 1));
        buf_add_char(&text, '\n');
    }

    /* Without a slot, no library can start a background worker.  Before 9.6, there is always one.
     */
    if (!major_has(datadir_major(datadir), FEATURE_PARALLEL_QUERY))
        preloads = false;
    else
        buf_add_text(&text, "max_worker_processes = 0\n");
    if (!preloads)
        buf_add_text(&text, "shared_preload_libraries = ''\n");
    ok = ok && file_replace_in(datadir, "postgresql.conf", buf_span(&text), 0600, error) &&
         file_replace_in(datadir, "pg_ident.conf", span_of(""), 0600, error);
    rows_free(&settings);
    buf_free(&text);
    return ok;
}

/* Crash recovery takes any damage for the end of the WAL, and opens the cluster all the same. */
static bool recover(CatalogCopy *copy, uint64_t end, Error *error)
{
    Control control = {0};

    copy->server = (PrivateServer){
        .cluster = &copy->cluster, .directory = copy->private_directory, .options = "-b"};

    bool ok = (private_server_start(&copy->server, error) ||
               error_prefix(error, "its recovery failed: ")) &&
              control_read(&control, copy->cluster.bindir, copy->cluster.datadir, error) &&
              (control_position(&control, CONTROL_CHECKPOINT) >= end ||
               error_set(error, "its recovery ended before the end of the WAL"));
    control_free(&control);
    return ok;
}

/*
 * The copy has a row for each database, but no files for one that was left out, or was created or
 * moved meanwhile.  One that production has dropped since, or is dropping, may lack some.
 */
static bool remove_other_databases(CatalogCopy *copy, const Layout *layout, Error *error)
{
    Rows live = {0};
    Rows own = {0};
    Buf gone = {0};
    bool ok = query_one(&copy->live->endpoint, "template1",
                        "SELECT oid FROM pg_database WHERE datconnlimit <> -2 OR oid NOT IN"
                        " (SELECT objid FROM pg_locks WHERE classid = 'pg_database'::regclass)",
                        &live, error) &&
              query_one(&copy->server.endpoint, "template1",
                        "SELECT dattablespace, oid, 0, " SQL_TAKES_CONNECTIONS " FROM pg_database",
                        &own, error);

    for (size_t i = 0; i < own.count; i++) {
        FileNumber place = snapshot_file_of(&own, i);

        if (!args_contain(&live.values, rows_text(&own, i, 1)) ||
            (text_is(rows_text(&own, i, 3), "t") &&
             !layout_has_database(layout, place.database, place.tablespace)))
            buf_format(&gone, ",%" PRIu32, place.database);
    }

    const char *sql = arena_format(
        &copy->arena,
        "DELETE FROM pg_database WHERE oid = ANY ('{0%s}');"
        "SELECT oid, datname FROM pg_database WHERE " SQL_TAKES_CONNECTIONS " ORDER BY 1",
        buf_text(&gone));
    ok = ok && query_one(&copy->server.endpoint, "template1", sql, &copy->databases, error);
    rows_free(&live);
    rows_free(&own);
    buf_free(&gone);
    return ok;
}

/* A link without a row would be left by a tablespace that was dropped, and does no harm. */
static bool make_tablespaces(CatalogCopy *copy, Layout *layout, Error *error)
{
    Rows tablespaces = {0};
    bool ok = query_one(&copy->server.endpoint, "template1", "SELECT oid FROM pg_tablespace",
                        &tablespaces, error);

    for (size_t i = 0; ok && i < tablespaces.count; i++)
        ok = layout_make_tablespace(layout, (uint32_t)rows_number(&tablespaces, i, 0), error);
    rows_free(&tablespaces);
    return ok;
}

/* Links to one empty file cost much less to make and to remove than as many files. */
typedef struct Placeholders {
    Buf empty; /* the path of that file */
    unsigned links;
} Placeholders;

static bool create_placeholder(const char *path, off_t size, Error *error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool ok = (fd >= 0 && ftruncate(fd, size) == 0) || error_file(error, "create file", path);

    if (fd >= 0)
        close(fd);

    /* A relation that was created in the replayed WAL may have grown further segments. */
    bool found = true;
    for (unsigned segment = 1; found; segment++) {
        char *further = mem_format("%s.%u", path, segment);

        found = unlink(further) == 0;
        free(further);
    }
    return ok;
}

/*
 * pg_upgrade fails on a relation that has no file, and links an empty one like any other.  The
 * columns of a materialized view are verified only if its file has a page.
 */
static bool make_placeholder(Placeholders *made, const char *path, bool with_page, Error *error)
{
    if (with_page)
        return create_placeholder(path, PAGE_LARGEST, error);
    if (made->links++ % LINKS_PER_FILE != 0 && link(made->empty.data, path) == 0)
        return true;
    buf_truncate(&made->empty, 0);
    buf_add_text(&made->empty, path);
    return create_placeholder(path, 0, error);
}

static bool is_empty_in_production(const CatalogCopy *copy, const char *path)
{
    char *original =
        mem_format("%s/%s", copy->live->datadir, path_below(path, copy->cluster.datadir));
    bool empty = file_exists(original) && file_size(original) == 0;

    free(original);
    return empty;
}

/* A file's number does not tell whether it is a catalog's, so only the recovered copy can say. */
static bool complete_database(CatalogCopy *copy, Layout *layout, const char *database, Error *error)
{
    Placeholders placeholders = {0};
    Rows relations = {0};
    Buf path = {0};
    bool ok = query_one(&copy->server.endpoint, database, relations_query, &relations, error);

    for (size_t i = 0; ok && i < relations.count; i++) {
        FileNumber file = snapshot_file_of(&relations, i);

        buf_truncate(&path, 0);
        buf_format(&path, "%s/", layout->datadir);
        layout_place(layout, file, &path);
        buf_format(&path, "/%" PRIu32, file.relation);
        if (!text_is(rows_text(&relations, i, RELATION_HAS_CONTENTS), "t"))
            ok = layout_make_place(layout, file, error) &&
                 make_placeholder(&placeholders, path.data,
                                  text_is(rows_text(&relations, i, RELATION_IS_POPULATED), "t") &&
                                      !is_empty_in_production(copy, path.data),
                                  error);
        else if (layout_contents(layout, file) <
                     (text_is(rows_text(&relations, i, RELATION_IS_SEQUENCE), "t")
                          ? CONTENTS_FIRST_PAGE
                          : CONTENTS_ALL) ||
                 !file_exists(path.data))
            ok = error_set(error,
                           "relation \"%s\" of database \"%s\" was created or rewritten meanwhile",
                           rows_text(&relations, i, RELATION_NAME), database);
    }
    rows_free(&relations);
    buf_free(&path);
    buf_free(&placeholders.empty);
    return ok && signals_check(error);
}

static bool attempt(CatalogCopy *copy, int number, Error *error)
{
    Layout layout = {.directory = copy->directory,
                     .datadir = copy->cluster.datadir,
                     .major = datadir_major(copy->live->datadir)};
    uint64_t end;
    bool ok =
        snapshot_take((SnapshotRequest){copy->live, &copy->left_out, number > 1, copy->spare_bytes},
                      &layout, &end, error) &&
        configure(copy, number < MOST_ATTEMPTS, error) && recover(copy, end, error) &&
        remove_other_databases(copy, &layout, error) && make_tablespaces(copy, &layout, error);

    for (size_t i = 0; ok && i < copy->databases.count; i++)
        ok = complete_database(copy, &layout, rows_text(&copy->databases, i, 1), error);
    layout_free(&layout);
    return ok;
}

bool catalog_copy_make(CatalogCopy *copy, Error *error)
{
    const char *datadir = path_join(&copy->arena, copy->directory, "data");
    Major major = datadir_major(copy->live->datadir);
    Error interruption = {0};

    copy->cluster = (Cluster){.bindir = copy->live->bindir,
                              .directory = datadir,
                              .datadir = datadir,
                              .options = "",
                              .endpoint.user = copy->live->endpoint.user,
                              .disposable = true};
    if (!major_has(major, FEATURE_BLOCKS_IN_WAL))
        return error_set(error, "the catalogs of PostgreSQL %s cannot be copied while it runs",
                         major_name(major).text);
    for (int number = 1; !attempt(copy, number, error); number++) {
        private_server_stop(&copy->server);
        tree_remove(copy->directory);
        if (number == MOST_ATTEMPTS || error->hint.length > 0 || !signals_check(&interruption)) {
            error_clear(&interruption);
            return error_prefix(error, "could not copy the catalogs: ");
        }
        log_line("copying the catalogs again: %s", buf_text(&error->message));
        error_clear(error);
    }
    return true;
}

void catalog_copy_free(CatalogCopy *copy)
{
    private_server_stop(&copy->server);
    map_free(&copy->left_out);
    rows_free(&copy->databases);
    arena_free(&copy->arena);
}
