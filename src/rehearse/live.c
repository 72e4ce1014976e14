#include "rehearse/live.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/copy_text.h"
#include "base/path.h"
#include "base/signals.h"
#include "cluster/datadir.h"
#include "cluster/relation_count.h"
#include "engine/dump.h"
#include "server/postmaster.h"

/* A dump that waits behind someone's DDL holds its other locks meanwhile. */
#define LOCK_TIMEOUT_MS "10000"
#define WATCH_MS 4000
#define APPLICATION "pg_hoist rehearsal"

/* The share of the lock table, in percent, that must stay free for production. */
#define SPARE_LOCKS 25

static const char settings_query[] =
    "SELECT current_setting('wal_level'),"
    " (SELECT setting FROM pg_settings WHERE name = 'max_replication_slots'),"
    " current_setting('shared_preload_libraries'), (SELECT count(*) FROM pg_locks),"
    " (SELECT count(*) FROM pg_tablespace WHERE spcname !~ '^pg_')";

static bool read_lock_capacity(Live *live, Error *error)
{
    LockTable table = {.major = live->major};
    Rows rows = {0};
    Buf sql = {0};

    locks_add_query(&sql);

    bool ok = query_one(&live->endpoint, "template1", sql.data, &rows, error);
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

    *live =
        (Live){.endpoint = cluster.endpoint, .datadir = datadir, .major = datadir_major(datadir)};
    live->endpoint.options = arena_format(
        &live->arena,
        "%s -c default_transaction_read_only=on -c lock_timeout=" LOCK_TIMEOUT_MS "%s%s",
        options ? options : "",
        major_has(live->major, FEATURE_CONNECTION_CHECK)
            ? " -c client_connection_check_interval=1000"
            : "",
        major_has(live->major, FEATURE_LOGIN_TRIGGERS) ? " -c event_triggers=off" : "");
    if (!postmaster_find_endpoint(&live->arena, datadir, &live->endpoint))
        return error_set(error, "no server is running in \"%s\"", datadir);
    if (!query_one(&live->endpoint, "template1", settings_query, &rows, error))
        return false;

    live->wal_level = kept(live, &rows, 0);
    live->replication_slots = rows_number(&rows, 0, 1);
    live->preloaded_libraries = kept(live, &rows, 2);
    live->locks_held = rows_number(&rows, 0, 3);
    live->tablespaces = rows_number(&rows, 0, 4);
    rows_free(&rows);
    cluster.endpoint = live->endpoint;

    bool ok =
        read_lock_capacity(live, error) &&
        identity_read(&live->identity, &cluster, major, &live->arena, error) &&
        query_one(
            &live->endpoint, "template1",
            "SELECT oid, datname FROM pg_database WHERE datallowconn AND datconnlimit <> -2 ORDER BY 1",
            &live->databases, error);
    live->relations = arena_alloc(&live->arena, (live->databases.count + 1) * sizeof(uint64_t));
    live->unchanged = arena_alloc(&live->arena, live->databases.count + 1);
    return ok;
}

void live_compare_with_stage(Live *live, const Stage *stage)
{
    for (size_t i = 0; i < live->databases.count; i++) {
        uint32_t oid = (uint32_t)rows_number(&live->databases, i, 0);
        Error trouble = {0};
        Buf then = {0};
        Buf now = {0};

        live->unchanged[i] =
            digest_is_possible(live->major) && stage_read_digest(stage, oid, &then) &&
            digest_read(&live->digest_layout, &live->endpoint, live->major,
                        rows_text(&live->databases, i, 1), &now, &trouble) &&
            span_equal(buf_span(&then), buf_span(&now)) && stage_is_intact(stage, oid);
        error_clear(&trouble);
        buf_free(&then);
        buf_free(&now);
    }
}

bool live_check_locks(Live *live, size_t jobs, Error *error)
{
    RelationCounts counts = {0};
    Rows rows = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < live->databases.count; i++) {
        if (live->unchanged[i])
            continue;
        ok = query_one(&live->endpoint, rows_text(&live->databases, i, 1),
                       "SELECT " LOCKS_OF_DUMP_SQL, &rows, error);
        live->relations[i] = rows_number(&rows, 0, 0);
        vec_push(&counts, (DatabaseCount){.relations = live->relations[i]});
        rows_free(&rows);
    }
    relation_counts_sort(&counts);
    live->locks_needed = relation_counts_locks(&counts, jobs);
    free(counts.items);
    if (!ok)
        return false;

    uint64_t wanted = (live->locks_needed + live->locks_held) * 100 / (100 - SPARE_LOCKS);
    if (counts.count == 0 || wanted <= live->lock_capacity)
        return true;
    error_set(error,
              "the live server's lock table is too small to hold the dump with room to spare");
    error_detail(error,
                 "The dump takes %" PRIu64 " locks, %" PRIu64
                 " are held, and there is room for %" PRIu64
                 ". A full lock table would make production's queries fail.",
                 live->locks_needed, live->locks_held, live->lock_capacity);
    return error_hint(error,
                      "Multiply max_locks_per_transaction by %" PRIu64
                      ", on the standbys first, and "
                      "restart; or do that on one standby alone, and rehearse there.",
                      wanted / MAX_OF(live->lock_capacity, 1) + 1);
}

/*
 * pg_dump's own timeout covers only its LOCK TABLE commands.  It would wait for a sequence or a
 * view without limit, while it holds a lock on every table.  A backend that waits does not notice
 * that its client has died, so it is ended too.
 */
static const char end_waits[] =
    "COPY (SELECT datname FROM (SELECT datname, pg_terminate_backend(pid) FROM pg_stat_activity a"
    " WHERE application_name = '" APPLICATION "' AND row_to_json(a)->>'wait_event_type' = 'Lock'"
    " AND query_start < now() - interval '" LOCK_TIMEOUT_MS " ms') ended) TO STDOUT";

static void close_watcher(Live *live)
{
    if (live->watcher != NULL)
        connection_close(live->watcher);
    live->watcher = NULL;
}

static void on_watcher_row(void *context, Span row)
{
    Live *live = context;

    live->waiting = copy_text_value(&live->arena, row);
}

static void on_watcher_notice(void *context, const char *message)
{
}

/* If the question fails, the next tick asks it again. */
static void on_watcher_done(void *context, Outcome outcome, const Error *cause)
{
    Live *live = context;
    Error error = {0};

    if (outcome == OUTCOME_OK && !live->asked) {
        live->asked = true;
        connection_send_plain(live->watcher, end_waits);
        return;
    }
    close_watcher(live);
    if (live->waiting != NULL) {
        error_set(&error, "the dump of database \"%s\" has waited too long for a lock",
                  live->waiting);
        error_hint(&error, "Rehearse when no long DDL or REFRESH is running.");
        engine_fail(live->engine, &error);
        error_clear(&error);
    }
}

static void watch_for_waits(uv_timer_t *timer)
{
    Live *live = timer->data;
    bool dumping = false;
    Error interruption = {0};

    if (!signals_check(&interruption))
        engine_fail(live->engine, &interruption);
    error_clear(&interruption);
    if (++live->ticks % (WATCH_MS / SIGNALS_CHECK_MS) != 0)
        return;
    vec_each (database, &live->engine->databases)
        dumping |= !(*database)->archived;
    close_watcher(live);
    live->asked = false;
    if (dumping && !live->engine->stopped)
        live->watcher = connection_open(timer->loop, &live->endpoint, "template1",
                                        (ConnectionEvents){.done = on_watcher_done,
                                                           .row = on_watcher_row,
                                                           .notice = on_watcher_notice,
                                                           .context = live});
}

void live_end_dumps(Live *live)
{
    unsetenv("PGAPPNAME");
    close_watcher(live);
    uv_close((uv_handle_t *)&live->watch, NULL);
}

bool live_start_dumps(Live *live, Engine *engine, const char *directory, Error *error)
{
    Arena *arena = &engine->arena;
    DumpRequest request;
    Error trouble = {0};

    uv_timer_init(engine->loop, &live->watch);
    live->engine = engine;
    live->watch.data = live;
    uv_timer_start(&live->watch, watch_for_waits, SIGNALS_CHECK_MS, SIGNALS_CHECK_MS);
    uv_unref((uv_handle_t *)&live->watch);
    setenv("PGAPPNAME", APPLICATION, 1);
    if (mkdir(path_join(arena, directory, "dump"), 0700) != 0 ||
        mkdir(path_join(arena, directory, "log"), 0700) != 0)
        return error_file(error, "create a directory in", directory);
    engine_set_old_server(engine, &live->endpoint);
    engine->old_server.user = live->identity.superuser;
    engine->records_digests &=
        digest_is_possible(live->major) &&
        digest_read_layout(&engine->digest_layout, &live->endpoint, &trouble);
    error_clear(&trouble);
    request_default_dump(&request, engine->major, (DumpChoices){0});
    args_add_all(&request.options,
                 (char *[]){"--no-password", "--lock-wait-timeout=" LOCK_TIMEOUT_MS, NULL});
    for (size_t i = 0; i < live->databases.count; i++) {
        if (live->unchanged[i])
            continue;

        Database *database = engine_add(engine, rows_text(&live->databases, i, 1),
                                        (uint32_t)rows_number(&live->databases, i, 0), directory);

        database->size = live->relations[i];
        dump_prepare(database, &request);
        dump_start(database);
    }
    request_free_dump(&request);
    return true;
}

void live_free(Live *live)
{
    rows_free(&live->databases);
    digest_free_layout(&live->digest_layout);
    arena_free(&live->arena);
}
