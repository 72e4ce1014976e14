#include "rehearse/scratch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/lexer.h"
#include "base/path.h"
#include "base/quote.h"
#include "cluster/bindir.h"
#include "cluster/relation_count.h"
#include "cluster/sync.h"
#include "io/capture.h"
#include "io/server_log.h"
#include "server/server_settings.h"

/* Any port serves in a private directory, but pg_upgrade wants one other than the live one. */
#define PORT "50432"
#define OTHER_PORT "50433"

/* What a scratch cluster may take: the WAL, initdb's files, and so much for the schema. */
#define WAL_SIZE "256MB"
#define FIXED_BYTES ((uint64_t)600 * 1000 * 1000)
#define BYTES_PER_CATALOG_BYTE 6
#define BYTES_PER_RELATION 12288

/* Runs a program of the new bin directory; the list of its arguments ends with NULL. */
static bool run(Scratch *scratch, const Endpoint *server, const char *const *words, Error *error)
{
    Args arguments = {0};
    Args environment = {0};
    Buf output = {0};

    args_add_all(&arguments, (char *[]){"/bin/sh", "-c", "cd \"$0\" && exec \"$@\"",
                                        (char *)scratch->directory, NULL});
    args_add(&arguments,
             words[0][0] == '/' ? words[0] : path_join(&scratch->arena, scratch->bindir, words[0]));
    args_add_all(&arguments, (char *const *)words + 1);
    engine_environment(server, &environment);
    process_ask_for_english(&environment);

    bool ok = capture_run(arguments.items,
                          (CaptureOptions){.environment = environment.items,
                                           .name = path_name(words[0]),
                                           .own_session = true,
                                           .watcher = scratch->watcher,
                                           .interruptible = true},
                          &output, error);
    args_free(&arguments);
    args_free(&environment);
    buf_free(&output);
    return ok;
}

/* initdb's values of all that takes memory or disk in a server that only restores a schema.
 * Production's background workers get no slot. */
static void add_small_sizes(const Scratch *scratch, Buf *out)
{
    buf_format(
        out,
        " -c shared_buffers=128MB -c huge_pages=off -c wal_buffers=-1 -c max_connections=100"
        " -c superuser_reserved_connections=3 -c max_prepared_transactions=0 -c max_worker_processes=0 -c max_locks_per_transaction=64"
        " -c max_pred_locks_per_transaction=64 -c min_dynamic_shared_memory=0 -c work_mem=4MB"
        " -c maintenance_work_mem=64MB -c wal_keep_size=0 -c min_wal_size=%" PRIu64 "MB"
        " -c log_statement=none -c log_min_duration_statement=-1%s ",
        MAX_OF(80, 2 * scratch->live->identity.wal_segment_mb),
        major_has(scratch->major, FEATURE_RESERVED_CONNECTIONS) ? " -c reserved_connections=0"
                                                                : "");
}

/* What keeps the server inside its directory comes last, so that no -O can undo it. */
static void compose_options(Scratch *scratch)
{
    const Live *live = scratch->live;
    Buf options = {0};

    server_settings_undo_production(scratch->major, &options);
    if (scratch->configured)
        add_small_sizes(scratch, &options);
    if (text_is(live->wal_level, "logical"))
        buf_add_text(&options, " -c wal_level=logical");
    buf_format(&options,
               " -c max_replication_slots=%" PRIu64
               " %s -c max_logical_replication_workers=0 -c archive_mode=off"
               " -c listen_addresses= -c external_pid_file=postmaster.copy -c logging_collector=off"
               " -c synchronous_standby_names= -c hba_file=%s/pg_hba.conf -c data_directory=",
               MAX_OF(live->replication_slots, 10), scratch->options, scratch->socket_directory);
    quote_shell(&options, scratch->datadir);
    scratch->server_options = arena_strdup(&scratch->arena, options.data);
    buf_free(&options);
}

/* The file system may be production's, whose server panics when it is full. */
static bool has_room(const Scratch *scratch, Error *error)
{
    uint64_t needed = FIXED_BYTES;
    RelationCounts counts = {0};

    relation_counts_read(&counts, scratch->live->datadir);
    vec_each (database, &counts)
        needed +=
            database->bytes * BYTES_PER_CATALOG_BYTE + database->relations * BYTES_PER_RELATION;
    free(counts.items);
    if (file_free_space(scratch->directory) >= needed)
        return true;
    error_set(error, "too little free space for the scratch cluster in \"%s\"", scratch->directory);
    return error_hint(error,
                      "It may need %" PRIu64 " MB. Choose another place with TMPDIR or --stage.",
                      needed / 1000000);
}

bool scratch_create(Scratch *scratch, Error *error)
{
    const Live *live = scratch->live;
    Args arguments = {0};

    scratch->endpoint =
        (Endpoint){.host = scratch->socket_directory,
                   .port = text_is(live->endpoint.port, PORT) ? OTHER_PORT : PORT,
                   .user = live->identity.superuser,
                   .options = major_has(scratch->major, FEATURE_LOGIN_TRIGGERS)
                                  ? "-c default_transaction_read_only=false -c event_triggers=off"
                                  : "-c default_transaction_read_only=false"};
    compose_options(scratch);
    scratch->cluster = (Cluster){.bindir = scratch->bindir,
                                 .directory = scratch->datadir,
                                 .datadir = scratch->datadir,
                                 .options = scratch->options,
                                 .disposable = true};
    args_add_all(&arguments, (char *[]){"initdb", "--no-sync", "--auth=trust", "-D",
                                        (char *)scratch->datadir, NULL});
    identity_initdb_options(&live->identity, scratch->major, &arguments);

    bool ok = has_room(scratch, error) &&
              run(scratch, &scratch->endpoint, (const char *const *)arguments.items, error) &&
              identity_complete(&live->identity, &scratch->cluster, scratch->major, error) &&
              file_replace(path_join(&scratch->arena, scratch->socket_directory, "pg_hba.conf"),
                           span_of("local all all trust\n"), 0600, error);
    args_free(&arguments);
    return ok;
}

/* pg_upgrade lists the offending objects in files that go away with the scratch cluster. */
static void add_findings(Scratch *scratch, Error *error)
{
    Arena *arena = &scratch->arena;
    const char *root = path_join(arena, scratch->datadir, "pg_upgrade_output.d");
    Args runs = {0};
    Args names = {0};
    Buf log = {0};

    const char *run =
        file_list(root, &runs) && runs.count > 0 ? path_join(arena, root, runs.items[0]) : root;
    (void)!file_list(run, &names);
    vec_each (name, &names) {
        Buf text = {0};

        if (text_is(strrchr(*name, '.'), ".txt") && file_read(path_join(arena, run, *name), &text))
            error_detail(error, "%s:\n%s", *name, buf_text(&text));
        buf_free(&text);
    }
    if (strstr(buf_text(&error->detail), "could not connect to target postmaster") != NULL &&
        file_read_in(run, "log/pg_upgrade_server.log", &log))
        server_log_explain(buf_span(&log), error);
    buf_free(&log);
    args_free(&names);
    args_free(&runs);
}

bool scratch_run_checks(Scratch *scratch, const char *old_bindir, const char *old_directory,
                        size_t jobs, Error *error)
{
    const Live *live = scratch->live;
    Endpoint both = live->endpoint;
    Buf options = {0};

    quote_within_double_quotes(&options, scratch->server_options);

    /* The real run has JIT off, and this one is timed for the estimate. */
    if (major_has(live->major, FEATURE_JIT))
        both.options = arena_format(&scratch->arena, "%s -c jit=off", both.options);

    bool ok = run(scratch, &both,
                  (const char *[]){bindir_find_pg_upgrade(&scratch->arena, scratch->bindir),
                                   "--check",
                                   "-b",
                                   old_bindir,
                                   "-B",
                                   scratch->bindir,
                                   "-d",
                                   old_directory,
                                   "-D",
                                   scratch->datadir,
                                   "-p",
                                   live->endpoint.port,
                                   "-P",
                                   scratch->endpoint.port,
                                   "-s",
                                   scratch->socket_directory,
                                   "-U",
                                   live->identity.superuser,
                                   "-O",
                                   options.data,
                                   "-j",
                                   arena_format(&scratch->arena, "%zu", jobs),
                                   NULL},
                  error);
    if (!ok)
        add_findings(scratch, error);
    buf_free(&options);
    return ok;
}

bool scratch_start(Scratch *scratch, uint64_t locks, Error *error)
{
    Arena *arena = &scratch->arena;
    char *log = path_join(arena, scratch->directory, "pg_upgrade_server.log");
    char *options =
        arena_format(arena,
                     "-c fsync=off -c synchronous_commit=off -c full_page_writes=off"
                     " -c max_wal_size=" WAL_SIZE " %s -b -p %s"
                     " -c unix_socket_directories=%s",
                     scratch->server_options, scratch->endpoint.port, scratch->socket_directory);
    Buf text = {0};
    bool ok = false;

    for (int attempt = 0; !ok && attempt < 2; attempt++) {
        error_clear(error);
        server_settings_compose(&(ServerStart){.bindir = scratch->bindir,
                                               .directory = scratch->datadir,
                                               .options = options,
                                               .major = scratch->major,
                                               .locks = locks,
                                               .untuned = attempt > 0},
                                &text);
        ok = run(scratch, &scratch->endpoint,
                 (const char *[]){"pg_ctl", "-w", "-l", log, "-D", scratch->datadir, "-o",
                                  text.data, "start", NULL},
                 error);
        buf_free(&text);
    }
    if (!ok && file_read(log, &text))
        error_detail(error, "%s", buf_text(&text));
    buf_free(&text);
    return ok;
}

bool scratch_stop(Scratch *scratch, Error *error)
{
    return run(scratch, &scratch->endpoint,
               (const char *[]){"pg_ctl", "-w", "-t", "3600", "-m", "fast", "-D", scratch->datadir,
                                "stop", NULL},
               error);
}

bool scratch_sync(Scratch *scratch, Error *error)
{
    return sync_cluster(scratch->datadir) ||
           run(scratch, &scratch->endpoint,
               (const char *[]){"initdb", "--sync-only", scratch->datadir, NULL}, error);
}

/*
 * The dump holds the real locations.  A server that used them would write into production's
 * tablespaces, and what it left there would block the real upgrade.
 */
static bool map_tablespaces(Scratch *scratch, const char *dump, Buf *out, Error *error)
{
    Script script = {0};
    const char *copied = dump;
    bool standard = strstr(dump, "\nSET standard_conforming_strings = off;") == NULL;
    bool ok = script_parse(&script, dump, standard);
    uint64_t mapped = 0;
    Span parts[3];

    vec_each (token, &script.tokens) {
        Cursor cursor = {token, script.tokens.items + script.tokens.count};

        if (!ok || !sql_take(&cursor, "CREATE TABLESPACE", NULL))
            continue;

        const char *location = arena_format(&scratch->arena, "%s/tablespace%zu", scratch->directory,
                                            (size_t)(token - script.tokens.items));
        ok = sql_take(&cursor, "%i OWNER %i LOCATION %s", parts) && mkdir(location, 0700) == 0;
        if (ok) {
            buf_add(out, copied, (size_t)(parts[2].start - copied));
            quote_literal(out, span_of(location));
            copied = parts[2].start + parts[2].length;
            mapped++;
        }
    }
    buf_add_text(out, copied);
    script_free(&script);
    return (ok && mapped == scratch->live->tablespaces) ||
           error_set(error, "could not map the tablespaces into the scratch directory");
}

bool scratch_restore_globals(Scratch *scratch, bool lenient, Error *error)
{
    const Endpoint *live = &scratch->live->endpoint;
    const Endpoint *own = &scratch->endpoint;
    const char *path = path_join(&scratch->arena, scratch->directory, "globals.sql");
    Buf dump = {0};
    Buf mapped = {0};
    bool ok = run(scratch, live,
                  (const char *[]){"pg_dumpall", "-h", live->host, "-p", live->port, "-U",
                                   own->user, "--no-password", "--globals-only",
                                   "--no-role-passwords", "--quote-all-identifiers",
                                   "--binary-upgrade", "--no-sync", "-f", path, NULL},
                  error) &&
              (file_read(path, &dump) || error_file(error, "read file", path)) &&
              map_tablespaces(scratch, buf_text(&dump), &mapped, error) &&
              file_replace(path, buf_span(&mapped), 0600, error) &&
              run(scratch, own,
                  (const char *[]){"psql",
                                   "-h",
                                   own->host,
                                   "-p",
                                   own->port,
                                   "-U",
                                   own->user,
                                   "-d",
                                   "template1",
                                   "-X",
                                   "-q",
                                   "-v",
                                   lenient ? "ON_ERROR_STOP=off" : "ON_ERROR_STOP=on",
                                   "-o",
                                   "/dev/null",
                                   "-f",
                                   path,
                                   "-c",
                                   "CHECKPOINT",
                                   NULL},
                  error);

    buf_free(&dump);
    buf_free(&mapped);
    return ok;
}
