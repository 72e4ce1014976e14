#include "replication/replication_check.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/quote.h"
#include "base/signals.h"
#include "base/sql.h"
#include "cluster/datadir.h"
#include "server/private_server.h"

#define POLL_SECONDS 0.2

static const char subscribers_query[] =
    "SELECT DISTINCT datname FROM pg_subscription JOIN pg_database d ON d.oid = subdbid";

/* A table that waits for its copy can be carried over, but its worker may begin at any moment. */
static const char first_copies_query[] =
    "SELECT srrelid::regclass, subname FROM pg_subscription_rel JOIN pg_subscription s"
    " ON s.oid = srsubid WHERE srsubstate <> 'r' AND (srsubstate <> 'i' OR subenabled) LIMIT 1";

static bool await_first_copies(const Cluster *old, const char *database, double limit, Error *error)
{
    Rows tables = {0};
    bool ok = cluster_query(old, database, first_copies_query, &tables, error);

    if (tables.count > 0)
        log_line("waiting for the first copy of subscribed table %s", rows_text(&tables, 0, 0));
    while (ok && tables.count > 0 && clock_now() < limit) {
        clock_sleep(POLL_SECONDS);
        ok = signals_check(error) &&
             cluster_query(old, database, first_copies_query, &tables, error);
    }
    if (ok && tables.count > 0) {
        error_set(error,
                  "table %s of subscription \"%s\" in database \"%s\" is still in its first copy",
                  rows_text(&tables, 0, 0), rows_text(&tables, 0, 1), database);
        ok =
            error_hint(error, "Let the copy finish, or allow more time with --timeout. If it makes "
                              "no progress, see that the subscription is enabled, and read the "
                              "server's log.");
    }
    rows_free(&tables);
    return ok;
}

bool replication_check_first_copies(const Cluster *old, uint64_t seconds, Error *error)
{
    double limit = clock_now() + (double)seconds;
    Rows databases = {0};
    bool ok = !major_has(datadir_major(old->datadir), FEATURE_LOGICAL_REPLICATION) ||
              cluster_query(old, "template1", subscribers_query, &databases, error);

    for (size_t i = 0; ok && i < databases.count; i++)
        ok = await_first_copies(old, rows_text(&databases, i, 0), limit, error);
    rows_free(&databases);
    return ok;
}

/* -1 if the new server does not tell. */
static long long number_setting(const Cluster *new, const char *name)
{
    Arena arena = {0};
    const char *value = datadir_setting(&arena, new->bindir, new->directory, new->options, name);
    long long number = value ? strtoll(value, NULL, 10) : -1;

    arena_free(&arena);
    return number;
}

static bool has_room(const Cluster *new, const char *setting, uint64_t needed, const char *things,
                     Error *error)
{
    long long room = needed ? number_setting(new, setting) : -1;

    if (room < 0 || (uint64_t)room >= needed)
        return true;
    error_set(error, "the new cluster has %s = %lld, and the old one has %" PRIu64 " %s", setting,
              room, needed, things);
    return error_hint(error, "Raise %s in the new cluster's configuration.", setting);
}

/* Half of the limit is left for what the clients write before a consumer has caught up. */
static bool keeps_wal(const Cluster *new, uint64_t bytes, Error *error)
{
    long long megabytes = number_setting(new, "max_slot_wal_keep_size");

    if (megabytes < 0 || bytes >> 20 <= (uint64_t)megabytes / 2)
        return true;
    error_set(error, "rebuilding indexes in the outage could invalidate the replication slots");
    error_detail(error,
                 "It writes about %" PRIu64 " MB of WAL, and max_slot_wal_keep_size is %lld MB.",
                 bytes >> 20, megabytes);
    return error_hint(error,
                      "Raise that setting in the new cluster to twice as much as is written.");
}

/* A temporary slot proves wal_level and the plugin, and leaves the cluster unused. */
static bool try_plugins(const Rows *plugins, const Cluster *new, const char *private_directory,
                        Error *error)
{
    PrivateServer server = {.cluster = new,
                            .directory = private_directory,
                            .options = "-b -c shared_buffers=16MB -c huge_pages=off"};
    bool ok = private_server_start(&server, error);

    for (size_t i = 0; ok && i < plugins->count; i++) {
        Buf sql = {0};

        buf_add_text(&sql, "SELECT pg_create_logical_replication_slot('pg_hoist_trial', ");
        quote_literal(&sql, span_of(rows_text(plugins, i, 0)));
        buf_add_text(&sql, ", true); SELECT pg_drop_replication_slot('pg_hoist_trial')");
        ok = query_one(&server.endpoint, "template1", sql.data, NULL, error);
        if (!ok) {
            error_set(error, "the new cluster cannot have logical replication slot \"%s\": %s",
                      rows_text(plugins, i, 1), error->message.data);
            error_hint(error,
                       "See that the new cluster has wal_level = logical, and that output plugin "
                       "\"%s\" is installed and allowed there.",
                       rows_text(plugins, i, 0));
        }
        buf_free(&sql);
    }
    private_server_stop(&server);
    return ok;
}

bool replication_check_new_cluster(const Cluster *old, const Cluster *new, uint64_t wal_bytes,
                                   const char *private_directory, Error *error)
{
    Major old_major = datadir_major(old->datadir);
    Rows counts = {0};
    Rows plugins = {0};

    if (!major_has(old_major, FEATURE_FILE_SETTINGS))
        return true;

    bool ok =
        cluster_query(old, "template1",
                      "SELECT count(*), (SELECT count(*) FROM pg_replication_origin)"
                      " FROM pg_replication_slots s WHERE " SQL_SLOT_IS_LASTING("s"),
                      &counts, error) &&
        has_room(new, "max_replication_slots", rows_number(&counts, 0, 0), "replication slots",
                 error) &&
        has_room(new,
                 major_has(datadir_major(new->datadir), FEATURE_ORIGIN_LIMIT)
                     ? "max_active_replication_origins"
                     : "max_replication_slots",
                 rows_number(&counts, 0, 1), "replication origins", error) &&
        (rows_number(&counts, 0, 0) == 0 || wal_bytes == 0 || keeps_wal(new, wal_bytes, error));

    /* pg_upgrade makes this check for the slots that it carries over itself. */
    if (ok && rows_number(&counts, 0, 0) > 0 && !major_has(old_major, FEATURE_SLOT_TRANSFER))
        ok = cluster_query(old, "template1",
                           "SELECT DISTINCT ON (plugin) plugin, slot_name FROM pg_replication_slots"
                           " s WHERE slot_type = 'logical' AND " SQL_SLOT_IS_LASTING("s"),
                           &plugins, error) &&
             (plugins.count == 0 || try_plugins(&plugins, new, private_directory, error));
    rows_free(&counts);
    rows_free(&plugins);
    return ok;
}
