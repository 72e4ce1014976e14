#include "stage/freezing.h"

#include <sys/stat.h>

#include "base/file.h"
#include "base/path.h"
#include "base/sql.h"
#include "base/tree.h"
#include "cluster/datadir.h"
#include "io/query.h"
#include "server/cluster_query.h"
#include "server/private_server.h"

/* FULL would give the catalogs new file numbers. */
#define VACUUM "VACUUM (FREEZE, INDEX_CLEANUP ON, DISABLE_PAGE_SKIPPING)"

/*
 * The catalogs are analyzed first, because autovacuum will see no activity in a database that comes
 * from the stage.
 *
 * A catalog whose files are transferred must keep the old cluster's frozen XID, since the rows in
 * those files are not frozen.  So pg_largeobject is left out.  pg_largeobject_metadata is
 * transferred only between some majors, and gets its values back before pg_class is vacuumed.
 */
static const char commands_query[] =
    "SELECT 'ANALYZE pg_largeobject_metadata,' || list, '" VACUUM " pg_largeobject_metadata',"
    " format('UPDATE pg_class SET relfrozenxid = %L, relminmxid = %L WHERE oid = %L', relfrozenxid,"
    " relminmxid, oid), '" VACUUM " ' || list FROM (SELECT string_agg(concat(oid::regclass), ',')"
    " AS list FROM pg_class WHERE oid < " SQL_FIRST_USER_OID
    " AND relkind = 'r' AND NOT relisshared"
    " AND oid NOT IN (" MAJOR_OBJECT_CATALOGS ")) catalogs, pg_class WHERE oid = '2995'";

/* VACUUM advances these, and pg_upgrade leaves them as the old cluster has them. */
static const char databases_query[] =
    "SELECT datname, format('UPDATE pg_database SET datfrozenxid = %L, datminmxid = %L"
    " WHERE oid = %L;', datfrozenxid, datminmxid, oid) FROM pg_database WHERE datallowconn";

static bool freeze_databases(const Endpoint *server, Error *error)
{
    Rows databases = {0};
    Rows commands = {0};
    Buf reset = {0};
    bool ok = query_one(server, "template1", databases_query, &databases, error);

    for (size_t i = 0; ok && i < databases.count; i++) {
        const char *name = rows_text(&databases, i, 0);

        ok = query_one(server, name, commands_query, &commands, error) &&
             query_run(server, name, (const char *const *)commands.values.items, NULL, error);
        buf_add_text(&reset, rows_text(&databases, i, 1));
    }
    ok = ok && query_one(server, "template1", buf_text(&reset), NULL, error);
    rows_free(&databases);
    rows_free(&commands);
    buf_free(&reset);
    return ok;
}

/*
 * A logical slot would keep VACUUM from freezing.  The shared catalogs are vacuumed last and in
 * template0, since that moves the frozen XID of no other database.
 */
bool freezing_run(const Cluster *scratch, const char *private_directory, Error *error)
{
    Arena arena = {0};
    Cluster cluster = *scratch;
    PrivateServer server = {
        .cluster = &cluster, .directory = private_directory, .options = "-b -F"};
    const char *slots = path_join(&arena, cluster.datadir, "pg_replslot");

    if (!major_has(datadir_major(cluster.datadir), FEATURE_IMMEDIATE_CLEANUP))
        cluster.options = arena_format(&arena, "%s -c vacuum_defer_cleanup_age=0", cluster.options);

    bool ok = ((tree_remove(slots) && mkdir(slots, 0700) == 0) ||
               error_file(error, "empty directory", slots)) &&
              private_server_start(&server, error) && freeze_databases(&server.endpoint, error);
    private_server_stop(&server);
    ok = ok && cluster_execute(&cluster, "template0", VACUUM, error);
    arena_free(&arena);
    return ok;
}
