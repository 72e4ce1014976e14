#include "server/cluster_query.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/copy_text.h"
#include "base/log.h"
#include "base/path.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "io/capture.h"
#include "io/process.h"
#include "server/postmaster.h"

/* Sets the rows apart from the backend's prompts. */
#define ROW_PREFIX "pg_hoist_row"

/* A server in use may keep a query waiting for a lock. */
#define PATIENCE "10s"

/* None of these is recorded in pg_control. */
#define SINGLE_USER_OPTIONS                                                                        \
    "-b -c exit_on_error=on -c search_path=pg_catalog -c shared_buffers=16MB -c huge_pages=off"    \
    " -c log_destination=stderr -c log_min_messages=fatal -c log_min_error_statement=panic -c statement_timeout=0"

static void add_field(Rows *rows, Span field)
{
    Buf value = {0};

    copy_text_decode(&value, field);
    args_add(&rows->values, buf_text(&value));
    buf_free(&value);
}

static void parse_rows(Span output, Rows *rows)
{
    Span line;
    Span field;

    rows_free(rows);
    while (span_split(&output, '\n', &line)) {
        const char *start = memmem(line.start, line.length, ROW_PREFIX "\t", sizeof(ROW_PREFIX));

        if (start == NULL)
            continue;
        start += sizeof(ROW_PREFIX);
        line = (Span){start, line.length - (size_t)(start - line.start)};
        while (span_split(&line, '\t', &field))
            add_field(rows, field);
        rows->columns = rows->values.count / ++rows->count;
    }
}

/* The options are shell text by pg_ctl's own contract, and are read here as it will read them. */
static bool run_alone(const Cluster *cluster, const char *database, const char *sql, Rows *rows,
                      Error *error)
{
    Arena arena = {0};
    char *arguments[] = {
        "/bin/sh",
        "-c",
        arena_format(&arena,
                     "printf '%%s\\n' \"$3\" | \"$0\" --single -D \"$1\" %s %s " SINGLE_USER_OPTIONS
                     " -- \"$2\"",
                     cluster->options, cluster->disposable ? "-F" : ""),
        path_join(&arena, cluster->bindir, "postgres"),
        arena_strdup(&arena, cluster->directory),
        arena_strdup(&arena, database),
        arena_strdup(&arena, sql),
        NULL};
    Buf output = {0};

    /* A backend that is killed along with this process would leave the cluster crashed. */
    bool ok = capture_detached(arguments, true, &output, error);

    if (ok) {
        parse_rows(buf_span(&output), rows);
    } else {
        error_set(error, "could not read the cluster in \"%s\" in single-user mode",
                  cluster->datadir);
        error_detail(error, "%s", buf_text(&output));
        error_hint(
            error,
            "If the detail names a setting or a file, fix that in postgresql.conf or postgresql.auto.conf: the server would not start either. Otherwise run as the cluster's owner, and with the bin directory of its version.");
    }
    buf_free(&output);
    arena_free(&arena);
    return ok;
}

/* A stale pid file may name a socket at which another server listens by now. */
static bool query_server(const Cluster *cluster, const Endpoint *endpoint, const char *database,
                         const char *sql, Rows *rows, Error *error)
{
    Arena arena = {0};
    bool ok = query_one(endpoint, "template1", "SHOW data_directory", rows, error) ||
              error_hint(error, "If the server has crashed, start it and stop it again. "
                                "If it runs, name its superuser with -U.");

    if (ok && !text_is(path_resolve(&arena, rows_text(rows, 0, 0)),
                       path_resolve(&arena, cluster->datadir))) {
        error_set(error, "the server at port %s is not the one of \"%s\"", endpoint->port,
                  cluster->datadir);
        ok = error_detail(error, "Its data directory is \"%s\".", rows_text(rows, 0, 0));
    }
    arena_free(&arena);
    return ok && query_run(endpoint, database,
                           (const char *[]){"SET statement_timeout = '" PATIENCE "'", sql, NULL},
                           rows, error);
}

/* With one of these, even a single-user backend would recover, and then begin a new timeline. */
static bool is_plain_start(const char *datadir, Error *error)
{
    const char *file = datadir_recovery_file(datadir);

    return file == NULL ||
           error_set(error, "the cluster in \"%s\" is set to recover, by its file \"%s\"", datadir,
                     file);
}

bool cluster_query(const Cluster *cluster, const char *database, const char *sql, Rows *rows,
                   Error *error)
{
    Endpoint endpoint = cluster->endpoint;
    Control control = {0};
    bool ok = control_read(&control, cluster->bindir, cluster->datadir, error);

    if (ok && control.shut_down) {
        ok = is_plain_start(cluster->datadir, error) &&
             run_alone(cluster, database,
                       arena_format(&control.arena,
                                    "COPY (SELECT '" ROW_PREFIX "'::text, * FROM (%s) q) TO STDOUT",
                                    sql),
                       rows, error);
    } else if (ok && postmaster_find_endpoint(&control.arena, cluster->datadir, &endpoint)) {
        const char *options = endpoint.options ? endpoint.options : getenv("PGOPTIONS");

        /* A login trigger could write to a cluster that is only to be read. */
        if (major_has(datadir_major(cluster->datadir), FEATURE_LOGIN_TRIGGERS))
            endpoint.options =
                arena_format(&control.arena, "%s -c event_triggers=off", options ? options : "");
        ok = query_server(cluster, &endpoint, database, sql, rows, error);
    } else if (ok) {
        error_set(error, "the cluster in \"%s\" was not shut down cleanly, or is a standby",
                  cluster->datadir);
        ok = error_hint(error, "Start it as a primary, and stop it again.");
    }
    if (!ok)
        rows_free(rows);
    control_free(&control);
    return ok;
}

bool cluster_has_dropped(const Cluster *cluster, uint32_t database)
{
    char *sql = mem_format(
        "SELECT 1 FROM pg_database WHERE oid = '%" PRIu32 "' AND datconnlimit <> -2", database);
    Error unknown = {0};
    Rows rows = {0};
    bool gone = cluster_query(cluster, "template1", sql, &rows, &unknown) && rows.count == 0;

    error_clear(&unknown);
    rows_free(&rows);
    free(sql);
    return gone;
}

bool cluster_execute(const Cluster *cluster, const char *database, const char *sql, Error *error)
{
    Rows rows = {0};
    bool ok = run_alone(cluster, database, sql, &rows, error);

    rows_free(&rows);
    return ok;
}

/* A server in another container has a process that cannot be seen from here, but it may answer. */
bool cluster_recover(const Cluster *cluster, Error *error)
{
    Endpoint endpoint = cluster->endpoint;
    Control control = {0};
    bool ok = control_read(&control, cluster->bindir, cluster->datadir, error);

    if (ok && !control.shut_down && !postmaster_is_running(cluster->datadir) &&
        postmaster_find_endpoint(&control.arena, cluster->datadir, &endpoint) &&
        !query_is_answered(&endpoint)) {
        ok = is_plain_start(cluster->datadir, error);
        if (ok)
            log_line("recovering the cluster in \"%s\", whose server has crashed",
                     cluster->datadir);
        ok = ok && cluster_execute(cluster, "template1", "SELECT 1", error);
    }
    control_free(&control);
    return ok;
}
