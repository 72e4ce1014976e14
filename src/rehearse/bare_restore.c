#include "rehearse/bare_restore.h"

#include <sys/stat.h>

#include "base/path.h"
#include "base/signals.h"
#include "cluster/datadir.h"
#include "cluster/relation_count.h"
#include "engine/dump.h"
#include "engine/restore_database.h"
#include "server/server_settings.h"

typedef struct BareRestore {
    const CatalogCopy *copy;
    Scratch *scratch;
    PrivateServer old;
    PrivateServer new;
    Engine engine;
    uv_timer_t watch;
} BareRestore;

static bool start_server(PrivateServer *server, const char *options, ServerStart start,
                         Arena *arena, Error *error)
{
    Buf composed = {0};

    start.bindir = server->cluster->bindir;
    start.directory = server->cluster->directory;
    start.major = datadir_major(server->cluster->datadir);
    start.options = options;
    server_settings_compose(&start, &composed);
    server->options = arena_format(arena, "%s -b -c fsync=off", composed.data);
    buf_free(&composed);
    return private_server_start(server, error);
}

/* Errors are passed over: they have been reported, or pg_upgrade has restored a part already. */
static bool restore_globals(BareRestore *restore, Error *error)
{
    const Endpoint *old = &restore->old.endpoint;
    const Endpoint *new = &restore->new.endpoint;

    return scratch_run(restore->scratch, old,
                       (const char *[]){"pg_dumpall", "-h", old->host, "-p", old->port, "-U",
                                        new->user, "--globals-only", "--no-role-passwords",
                                        "--quote-all-identifiers", "--binary-upgrade", "--no-sync",
                                        "-f", "globals.sql", NULL},
                       error) &&
           scratch_run(restore->scratch, new,
                       (const char *[]){"psql", "-h", new->host, "-p", new->port, "-U", new->user,
                                        "-d", "template1", "-X", "-q", "-f", "globals.sql", NULL},
                       error);
}

static void on_watch(uv_timer_t *timer)
{
    Error interruption = {0};

    if (!signals_check(&interruption))
        engine_fail(&container_of(timer, BareRestore, watch)->engine, &interruption);
    error_clear(&interruption);
}

static bool begin(Engine *engine, Error *error)
{
    BareRestore *restore = container_of(engine, BareRestore, engine);
    const char *directory = restore->scratch->directory;
    const Rows *databases = &restore->copy->databases;
    RestoreRequest request;
    DumpRequest dump;

    uv_timer_init(engine->loop, &restore->watch);
    uv_timer_start(&restore->watch, on_watch, SIGNALS_CHECK_MS, SIGNALS_CHECK_MS);
    uv_unref((uv_handle_t *)&restore->watch);
    if (mkdir(path_join(&engine->arena, directory, "dump"), 0700) != 0 ||
        mkdir(path_join(&engine->arena, directory, "log"), 0700) != 0)
        return error_file(error, "create a directory in", directory);
    engine_set_old_server(engine, &restore->old.endpoint);
    engine_set_new_server(engine, &restore->new.endpoint);
    request_default_dump(&dump, engine->major, (DumpChoices){0});
    for (size_t i = 0; i < databases->count; i++) {
        Database *database = engine_add(engine, rows_text(databases, i, 1),
                                        (uint32_t)rows_number(databases, i, 0), directory);

        /* What pg_upgrade has refused would also show as differences. */
        database->incomplete = true;
        dump_prepare(database, &dump);
        dump_start(database);
    }
    request_default_restore(&request);
    restore_database_start_all(engine, &request);
    request_free_restore(&request);
    request_free_dump(&dump);
    return true;
}

static void end(Engine *engine)
{
    uv_close((uv_handle_t *)&container_of(engine, BareRestore, engine)->watch, NULL);
}

bool bare_restore_run(const CatalogCopy *copy, Scratch *scratch, const Settings *settings,
                      Report *report, Error *error)
{
    uint64_t locks = relation_counts_all_locks(copy->cluster.datadir);
    BareRestore restore = {
        .copy = copy,
        .scratch = scratch,
        .old = {.cluster = &copy->cluster, .directory = copy->private_directory},
        .new = {.cluster = &scratch->cluster, .directory = scratch->socket_directory},
        .engine = {.mode = ENGINE_PIPELINED,
                   .rehearses = true,
                   .major = scratch->major,
                   .bindir = scratch->bindir,
                   .settings = settings,
                   .watcher = scratch->watcher,
                   .report = report}};
    bool ok = start_server(&restore.old, "", (ServerStart){.is_old = true, .locks = locks},
                           &scratch->arena, error) &&
              start_server(&restore.new, scratch->server_options,
                           (ServerStart){.locks = locks_for_restore(locks, settings->jobs)},
                           &scratch->arena, error) &&
              restore_globals(&restore, error) &&
              engine_run(&restore.engine, NULL, begin, end, error);

    engine_free(&restore.engine);
    private_server_stop(&restore.old);
    private_server_stop(&restore.new);
    return ok;
}
