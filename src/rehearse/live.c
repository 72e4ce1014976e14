#include "rehearse/live.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/quote.h"
#include "upgrade/dump.h"
#include "upgrade/server.h"

/* A dump that waits behind someone's DDL holds its other locks meanwhile. */
#define LOCK_TIMEOUT_MS "10000"
#define WATCH_MS 4000
#define APPLICATION "pg_hoist rehearsal"

/* The share of the lock table, in percent, that must stay free for production. */
#define SPARE_LOCKS 25

/* Columns that some versions lack are read through JSON. */
static const char settings_query[] =
    "SELECT current_setting('server_version_num'), current_setting('data_directory'),"
    " (SELECT rolname FROM pg_authid WHERE oid = 10), pg_encoding_to_char(encoding), datcollate, datctype,"
    " coalesce(row_to_json(d)->>'datlocprovider', 'c'),"
    " coalesce(row_to_json(d)->>'datlocale', row_to_json(d)->>'daticulocale'),"
    " current_setting('data_checksums'),"
    " (SELECT setting::int8 * CASE unit WHEN 'B' THEN 1 ELSE current_setting('wal_block_size')::int END"
    " / 1048576 FROM pg_settings WHERE name = 'wal_segment_size'), current_setting('wal_level'),"
    " (SELECT setting FROM pg_settings WHERE name = 'max_replication_slots'),"
    " current_setting('shared_preload_libraries'), (SELECT count(*) FROM pg_locks),"
    " current_setting('max_locks_per_transaction')::int8 * " SERVER_LOCK_SLOTS_SQL
    ", current_setting('lc_monetary'), (SELECT count(*) FROM pg_tablespace WHERE spcname !~ '^pg_')"
    " FROM pg_database d WHERE datname = 'template0'";

/* The pid file's fourth and fifth lines are the port and the first socket directory. */
static bool find_server(Live *live, Error *error)
{
    const char *path = path_join(&live->arena, live->datadir, "postmaster.pid");
    Buf text = {0};
    Span lines[5];
    bool ok = file_read(path, &text);
    Span rest = buf_span(&text);

    for (size_t i = 0; i < lengthof(lines); i++)
        ok = ok && span_split(&rest, '\n', &lines[i]);
    if (ok && live->endpoint.port == NULL)
        live->endpoint.port = arena_strndup(&live->arena, lines[3].start, lines[3].length);
    if (ok && live->endpoint.host == NULL)
        live->endpoint.host = lines[4].length
                                  ? arena_strndup(&live->arena, lines[4].start, lines[4].length)
                                  : "localhost";
    buf_free(&text);
    return ok || error_set(error, "no server is running in \"%s\"", live->datadir);
}

static const char *kept(Live *live, const Rows *rows, size_t column)
{
    return arena_strdup(&live->arena, rows_text(rows, 0, column));
}

bool live_open(Live *live, Endpoint endpoint, const char *datadir, Error *error)
{
    const char *options = getenv("PGOPTIONS");
    Rows rows = {0};

    *live = (Live){.endpoint = endpoint, .datadir = datadir};
    live->endpoint.options = arena_format(
        &live->arena,
        "%s -c default_transaction_read_only=on -c lock_timeout=" LOCK_TIMEOUT_MS "%s%s",
        options ? options : "",
        server_version(datadir) >= 140000 ? " -c client_connection_check_interval=1000" : "",
        server_version(datadir) >= 170000 ? " -c event_triggers=off" : "");
    if (!find_server(live, error) ||
        !query_one(&live->endpoint, "template1", settings_query, &rows, error))
        return false;

    const char *actual = kept(live, &rows, 1);
    live->version = (int)rows_number(&rows, 0, 0);
    live->superuser = kept(live, &rows, 2);
    live->encoding = kept(live, &rows, 3);
    live->collate = kept(live, &rows, 4);
    live->ctype = kept(live, &rows, 5);
    live->provider = kept(live, &rows, 6);
    live->locale = kept(live, &rows, 7);
    live->data_checksums = text_is(rows_text(&rows, 0, 8), "on");
    live->wal_segment_mb = rows_number(&rows, 0, 9);
    live->wal_level = kept(live, &rows, 10);
    live->replication_slots = rows_number(&rows, 0, 11);
    live->preloaded_libraries = kept(live, &rows, 12);
    live->locks_held = rows_number(&rows, 0, 13);
    live->lock_capacity = rows_number(&rows, 0, 14);
    live->monetary = kept(live, &rows, 15);
    live->tablespaces = rows_number(&rows, 0, 16);
    rows_free(&rows);
    if (!text_is(path_resolve(&live->arena, actual), path_resolve(&live->arena, datadir))) {
        error_set(error, "the server at port %s is not the one of \"%s\"", live->endpoint.port,
                  datadir);
        return error_detail(error, "Its data directory is \"%s\".", actual);
    }
    return query_one(
        &live->endpoint, "template1",
        "SELECT oid, datname FROM pg_database WHERE datallowconn AND datconnlimit <> -2 ORDER BY 1",
        &live->databases, error);
}

static int largest_first(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;

    return (left < right) - (left > right);
}

bool live_check_locks(Live *live, size_t jobs, Error *error)
{
    size_t count = live->databases.count;
    uint64_t *sorted = arena_alloc(&live->arena, (count + 1) * sizeof(uint64_t));
    Rows rows = {0};

    live->relations = arena_alloc(&live->arena, (count + 1) * sizeof(uint64_t));
    for (size_t i = 0; i < count; i++) {
        if (!query_one(&live->endpoint, rows_text(&live->databases, i, 1),
                       "SELECT " SERVER_DUMP_LOCKS_SQL, &rows, error))
            return false;
        sorted[i] = live->relations[i] = rows_number(&rows, 0, 0);
        rows_free(&rows);
    }
    qsort(sorted, count, sizeof(uint64_t), largest_first);
    for (size_t i = 0; i < MIN_OF(jobs, count); i++)
        live->locks_needed += sorted[i];

    uint64_t wanted = (live->locks_needed + live->locks_held) * 100 / (100 - SPARE_LOCKS);
    if (wanted <= live->lock_capacity)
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
static void watch_for_waits(uv_timer_t *timer)
{
    Engine *engine = timer->data;
    Error error = {0};
    Rows rows = {0};
    bool dumping = false;

    vec_each (database, &engine->databases)
        dumping |= !(*database)->archived;
    if (dumping &&
        query_one(&engine->old_server, "template1",
                  "SELECT datname, pg_terminate_backend(pid) FROM pg_stat_activity a"
                  " WHERE application_name = '" APPLICATION "'"
                  " AND row_to_json(a)->>'wait_event_type' = 'Lock'"
                  " AND query_start < now() - interval '" LOCK_TIMEOUT_MS " ms'",
                  &rows, &error) &&
        rows.count > 0) {
        error_set(&error, "the dump of database \"%s\" has waited too long for a lock",
                  rows_text(&rows, 0, 0));
        error_hint(&error, "Rehearse when no long DDL or REFRESH is running.");
        engine_fail(engine, &error);
    }
    error_clear(&error);
    rows_free(&rows);
}

void live_end_dumps(Live *live)
{
    uv_close((uv_handle_t *)&live->watch, NULL);
}

bool live_start_dumps(Live *live, Engine *engine, const char *directory, Error *error)
{
    Arena *arena = &engine->arena;
    const Endpoint *endpoint = &live->endpoint;

    uv_timer_init(engine->loop, &live->watch);
    live->watch.data = engine;
    uv_timer_start(&live->watch, watch_for_waits, WATCH_MS, WATCH_MS);
    uv_unref((uv_handle_t *)&live->watch);
    setenv("PGAPPNAME", APPLICATION, 1);
    if (mkdir(path_join(arena, directory, "dump"), 0700) != 0 ||
        mkdir(path_join(arena, directory, "log"), 0700) != 0)
        return error_file(error, "create a directory in", directory);
    engine->old_server = *endpoint;
    for (size_t i = 0; i < live->databases.count; i++) {
        Args words = {0};
        Buf conninfo = {0};
        Call call;

        args_add_all(&words,
                     (char *[]){"pg_dump", "--host", (char *)endpoint->host, "--port",
                                (char *)endpoint->port, "--username", (char *)live->superuser,
                                "--quote-all-identifiers", "--binary-upgrade", "--format=custom",
                                "--no-password",
                                arena_strdup(arena, "--lock-wait-timeout=" LOCK_TIMEOUT_MS), NULL});
        if (engine->major->statistics)
            args_add_all(&words, (char *[]){"--no-data", "--sequence-data", "--statistics", NULL});
        else
            args_add(&words, "--schema-only");
        args_add(&words, arena_format(arena, "--file=%s/dump/pg_upgrade_dump_%s.custom", directory,
                                      rows_text(&live->databases, i, 0)));
        buf_add_text(&conninfo, "dbname=");
        quote_conninfo(&conninfo, rows_text(&live->databases, i, 1));
        args_add(&words, conninfo.data);
        call_parse(&call, words.items, NULL);

        Database *database = engine_add(engine, call.database, call.archive);
        database->size = live->relations[i];
        dump_prepare(database, &call);
        dump_start(database);
        call_free(&call);
        buf_free(&conninfo);
        args_free(&words);
    }
    return true;
}

void live_free(Live *live)
{
    rows_free(&live->databases);
    arena_free(&live->arena);
}

void live_initdb_options(const Live *live, const Major *major, Args *out)
{
    Arena arena = {0};

    args_add(out, arena_format(&arena, "--username=%s", live->superuser));
    args_add(out, arena_format(&arena, "--encoding=%s", live->encoding));
    args_add(out, arena_format(&arena, "--locale=%s", live->ctype));
    args_add(out, arena_format(&arena, "--lc-collate=%s", live->collate));
    args_add(out, arena_format(&arena, "--lc-monetary=%s", live->monetary));
    args_add(out, arena_format(&arena, "--wal-segsize=%" PRIu64, live->wal_segment_mb));
    if (live->data_checksums || major->checksums_by_default)
        args_add(out, live->data_checksums ? "--data-checksums" : "--no-data-checksums");
    if (!text_is(live->provider, "c")) {
        const char *provider = text_is(live->provider, "i") ? "icu" : "builtin";

        args_add(out, arena_format(&arena, "--locale-provider=%s", provider));
        args_add(out, arena_format(&arena, "--%s-locale=%s", provider, live->locale));
    }
    arena_free(&arena);
}
