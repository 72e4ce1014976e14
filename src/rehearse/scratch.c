#include "rehearse/scratch.h"

#include <inttypes.h>

#include "base/file.h"
#include "base/path.h"
#include "base/quote.h"
#include "cluster/sync.h"
#include "engine/engine.h"
#include "io/capture.h"
#include "server/server_settings.h"

/* The check of the free space counts on this. */
#define WAL_MEGABYTES 256

bool scratch_run(Scratch *scratch, const Endpoint *server, const char *const *words, Error *error)
{
    Args arguments = {0};
    Args environment = {0};
    Buf output = {0};

    args_add_all(&arguments,
                 (char *[]){"/bin/sh", "-c", "cd \"$0\" && exec \"$@\"", (char *)scratch->directory,
                            path_join(&scratch->arena, scratch->bindir, words[0]), NULL});
    args_add_all(&arguments, (char *const *)words + 1);
    if (server != NULL)
        engine_environment(server, &environment);
    process_ask_for_english(&environment);

    bool ok = capture_run(arguments.items,
                          (CaptureOptions){.environment = environment.items,
                                           .name = words[0],
                                           .own_session = true,
                                           .watcher = scratch->watcher,
                                           .interruptible = true},
                          &output, error);
    args_free(&arguments);
    args_free(&environment);
    buf_free(&output);
    return ok;
}

/* What keeps the server inside its directory comes last, so that no -O can undo it. */
static void compose_options(Scratch *scratch)
{
    const Live *live = scratch->live;
    Buf options = {0};

    server_settings_undo_production(scratch->major, &options);
    if (text_is(live->wal_level, "logical"))
        buf_add_text(&options, " -c wal_level=logical");
    buf_format(&options,
               " -c max_wal_size=%" PRIu64 "MB -c max_replication_slots=%" PRIu64
               " %s -c max_logical_replication_workers=0 -c archive_mode=off"
               " -c listen_addresses= -c external_pid_file=postmaster.copy -c logging_collector=off"
               " -c synchronous_standby_names= -c hba_file=%s/pg_hba.conf -c data_directory=",
               MAX_OF(WAL_MEGABYTES, 2 * live->identity.wal_segment_mb),
               MAX_OF(live->replication_slots, 10), scratch->options, scratch->socket_directory);
    quote_shell(&options, scratch->datadir);

    /* pg_upgrade's connections would fire login triggers, which can reach beyond their cluster. */
    if (major_has(scratch->major, FEATURE_LOGIN_TRIGGERS))
        buf_add_text(&options, " -c event_triggers=off");
    scratch->server_options = arena_strdup(&scratch->arena, options.data);
    buf_free(&options);
}

bool scratch_create(Scratch *scratch, Error *error)
{
    const Live *live = scratch->live;
    Args arguments = {0};

    compose_options(scratch);
    scratch->cluster = (Cluster){.bindir = scratch->bindir,
                                 .directory = scratch->datadir,
                                 .datadir = scratch->datadir,
                                 .options = scratch->options,
                                 .endpoint.user = live->identity.superuser,
                                 .disposable = true};
    args_add_all(&arguments, (char *[]){"initdb", "--no-sync", "--auth=trust", "-D",
                                        (char *)scratch->datadir, NULL});
    identity_initdb_options(&live->identity, scratch->major, &arguments);

    bool ok = scratch_run(scratch, NULL, (const char *const *)arguments.items, error) &&
              identity_complete(&live->identity, &scratch->cluster, scratch->major, error) &&
              file_replace(path_join(&scratch->arena, scratch->socket_directory, "pg_hba.conf"),
                           span_of("local all all trust\n"), 0600, error);
    args_free(&arguments);
    return ok;
}

/* They are not options, because pg_upgrade has room for only 2 kB in a command line. */
bool scratch_limit_sizes(Scratch *scratch, Error *error)
{
    const char *path = path_join(&scratch->arena, scratch->datadir, "postgresql.auto.conf");
    Buf text = {0};

    (void)!file_read(path, &text);
    buf_format(
        &text,
        "\nshared_buffers = 128MB\nhuge_pages = off\nwal_buffers = -1\nmax_connections = 100\n"
        "superuser_reserved_connections = 3\nmax_prepared_transactions = 0\n"
        "max_worker_processes = 0\nmax_locks_per_transaction = 64\n"
        "max_pred_locks_per_transaction = 64\nmin_dynamic_shared_memory = 0\nwork_mem = 4MB\n"
        "maintenance_work_mem = 64MB\nwal_keep_size = 0\nmin_wal_size = %" PRIu64 "MB\n"
        "log_statement = none\nlog_min_duration_statement = -1\n%s",
        MAX_OF(80, 2 * scratch->live->identity.wal_segment_mb),
        major_has(scratch->major, FEATURE_RESERVED_CONNECTIONS) ? "reserved_connections = 0\n"
                                                                : "");

    bool ok = file_replace(path, buf_span(&text), 0600, error);
    buf_free(&text);
    return ok;
}

bool scratch_sync(Scratch *scratch, Error *error)
{
    return sync_cluster(scratch->datadir) ||
           scratch_run(scratch, NULL,
                       (const char *[]){"initdb", "--sync-only", scratch->datadir, NULL}, error);
}
