#include "rehearse/live.h"

#include <stdlib.h>

#include "base/sql.h"
#include "cluster/datadir.h"
#include "proof/census.h"
#include "server/locks.h"
#include "server/postmaster.h"

/* Only catalogs are read, but VACUUM FULL can lock one of those too. */
#define LOCK_TIMEOUT "60s"

static const char settings_query[] =
    "SELECT current_setting('wal_level'),"
    " (SELECT setting FROM pg_settings WHERE name = 'max_replication_slots'),"
    " current_setting('shared_preload_libraries')";

static bool read_lock_capacity(Live *live, Error *error)
{
    LockTable table = {.major = live->major};
    Rows rows = {0};
    Buf sql = {0};

    locks_add_query(&sql);

    bool ok = query_one(&live->cluster.endpoint, "template1", sql.data, &rows, error);
    for (size_t i = 0; i < rows.count; i++)
        locks_note(&table, span_of(rows_text(&rows, i, 0)), span_of(rows_text(&rows, i, 1)));
    live->lock_capacity = locks_capacity(&table);
    rows_free(&rows);
    buf_free(&sql);
    return ok;
}

static const char *kept(Live *live, const Rows *rows, size_t column)
{
    return arena_strdup(&live->arena, rows_text(rows, 0, column));
}

bool live_open(Live *live, Cluster cluster, Major major, Error *error)
{
    const char *datadir = cluster.datadir;
    const char *options = getenv("PGOPTIONS");
    Rows rows = {0};

    *live = (Live){.cluster = cluster, .major = datadir_major(datadir)};
    live->cluster.endpoint.options = arena_format(
        &live->arena, "%s -c default_transaction_read_only=on -c lock_timeout=" LOCK_TIMEOUT "%s%s",
        options ? options : "",
        major_has(live->major, FEATURE_CONNECTION_CHECK)
            ? " -c client_connection_check_interval=1000"
            : "",
        major_has(live->major, FEATURE_LOGIN_TRIGGERS) ? " -c event_triggers=off" : "");
    if (!postmaster_find_endpoint(&live->arena, datadir, &live->cluster.endpoint))
        return error_set(error, "no server is running in \"%s\"", datadir);
    if (!query_one(&live->cluster.endpoint, "template1", settings_query, &rows, error))
        return false;

    live->wal_level = kept(live, &rows, 0);
    live->replication_slots = rows_number(&rows, 0, 1);
    live->preloaded_libraries = kept(live, &rows, 2);
    rows_free(&rows);
    return read_lock_capacity(live, error) &&
           identity_read(&live->identity, &live->cluster, major, &live->arena, error) &&
           query_one(&live->cluster.endpoint, "template1",
                     "SELECT oid, datname FROM pg_database WHERE " SQL_TAKES_CONNECTIONS
                     " ORDER BY 1",
                     &live->databases, error);
}

void live_find_unchanged(Live *live, const Stage *stage, Map *unchanged)
{
    for (size_t i = 0; digest_is_possible(live->major) && i < live->databases.count; i++) {
        uint32_t oid = (uint32_t)rows_number(&live->databases, i, 0);
        Error trouble = {0};
        Buf then = {0};
        Buf now = {0};

        if (stage_read_digest(stage, oid, &then) &&
            digest_read(&live->digest_layout, &live->cluster.endpoint, live->major,
                        rows_text(&live->databases, i, 1), &now, &trouble) &&
            span_equal(buf_span(&then), buf_span(&now)) && stage_is_intact(stage, oid))
            *map_slot(unchanged, map_key(&oid)) = 1;
        error_clear(&trouble);
        buf_free(&then);
        buf_free(&now);
    }
}

bool live_is_staged(const Live *live, const Stage *stage, bool traffic)
{
    const Endpoint *server = &live->cluster.endpoint;
    Error trouble = {0};
    Buf then = {0};
    Buf now = {0};
    bool ok = stage_read_digest(stage, CENSUS_SHARED, &then) &&
              digest_read_shared(server, &now, &trouble) && stage_is_whole(stage, &trouble);

    for (size_t i = 0; ok && traffic && i < live->databases.count; i++)
        ok = stage_read_file(stage, (uint32_t)rows_number(&live->databases, i, 0), STAGE_TRAFFIC,
                             &then) &&
             digest_read_traffic(server, rows_text(&live->databases, i, 1), &now, &trouble);
    ok = ok && span_equal(buf_span(&then), buf_span(&now));
    error_clear(&trouble);
    buf_free(&then);
    buf_free(&now);
    return ok;
}

void live_free(Live *live)
{
    rows_free(&live->databases);
    digest_free_layout(&live->digest_layout);
    arena_free(&live->arena);
}
