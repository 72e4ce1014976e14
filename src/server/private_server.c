#include "server/private_server.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "base/signals.h"
#include "cluster/datadir.h"
#include "io/capture.h"
#include "io/process.h"
#include "io/server_log.h"

#define PORT "50431"
#define LOG_FILE "server.log"
#define PID_FILE "server.pid"
#define RULES_FILE "private_hba.conf"
#define POLL_SECONDS 0.004

/* These come last, so that neither the files nor the caller's options can undo them. */
static void add_confinement(const PrivateServer *server, Buf *out)
{
    Major major = datadir_major(server->cluster->datadir);

    buf_format(out,
               " -p " PORT " -c listen_addresses= -c unix_socket_directories=%s"
               " -c external_pid_file=%s/external.pid"
               " -c archive_command= -c synchronous_standby_names= -c autovacuum=off"
               " -c logging_collector=off -c log_destination=stderr -c log_line_prefix="
               " -c log_min_messages=warning -c lc_messages=C",
               server->directory, server->directory);
    if (!server->own_rules)
        buf_format(out, " -c hba_file=%s/" RULES_FILE, server->directory);
    if (major_has(major, FEATURE_ARCHIVE_LIBRARY))
        buf_add_text(out, " -c archive_library=");
    if (major_has(major, FEATURE_LOGICAL_REPLICATION))
        buf_add_text(out, " -c max_logical_replication_workers=0");
    if (major_has(major, FEATURE_LOGIN_TRIGGERS))
        buf_add_text(out, " -c event_triggers=off");
}

/* pg_ctl is not used, because it looks at the server only ten times a second. */
static bool launch(PrivateServer *server, Error *error)
{
    const Cluster *cluster = server->cluster;
    Arena arena = {0};
    Buf command = {0};
    Buf output = {0};

    buf_format(&command, ": >\"$2/" LOG_FILE "\"; \"$0\" -D \"$1\" %s %s", cluster->options,
               server->options ? server->options : "");
    add_confinement(server, &command);
    buf_add_text(&command, " >>\"$2/" LOG_FILE "\" 2>&1 & echo $! | tee \"$2/" PID_FILE "\"");

    bool ok = file_replace(path_join(&arena, server->directory, RULES_FILE),
                           span_of("local all all trust\n"), 0600, error) &&
              capture_detached((char *[]){"/bin/sh", "-c", command.data,
                                          path_join(&arena, cluster->bindir, "postgres"),
                                          arena_strdup(&arena, cluster->directory),
                                          arena_strdup(&arena, server->directory), NULL},
                               false, &output, error);

    /* If tee has failed, the server has been launched all the same, and must be stopped. */
    server->process = (int)strtol(buf_text(&output), NULL, 10);
    buf_free(&command);
    buf_free(&output);
    arena_free(&arena);
    return ok;
}

static bool await(const PrivateServer *server, Error *error)
{
    bool ready = false;
    bool alive = true;
    Buf log = {0};

    while (!ready && alive && signals_check(error)) {
        clock_sleep(POLL_SECONDS);
        alive = process_is_alive(server->process);
        buf_truncate(&log, 0);
        ready = file_read_in(server->directory, LOG_FILE, &log) && alive &&
                strstr(buf_text(&log), "ready to accept connections") != NULL;
    }
    if (!alive) {
        error_set(error, "the server in \"%s\" did not start", server->cluster->datadir);
        server_log_explain(buf_span(&log), error);
    }
    buf_free(&log);
    return ready;
}

bool private_server_start(PrivateServer *server, Error *error)
{
    server->endpoint = (Endpoint){.host = server->directory,
                                  .port = PORT,
                                  .user = server->cluster->endpoint.user,
                                  .options = QUERY_AS_SUPERUSER};
    if (launch(server, error) && await(server, error))
        return true;
    private_server_stop(server);
    return false;
}

/* A postmaster that has only just been started may still ignore the signal. */
static void stop_process(int process)
{
    while (process > 0 && process_is_alive(process) && kill(process, SIGINT) == 0)
        clock_sleep(POLL_SECONDS);
}

void private_server_stop(PrivateServer *server)
{
    stop_process(server->process);
    server->process = 0;
}

/* The number may belong to another process by now, which would not name this directory. */
void private_server_clean_up(const char *directory)
{
    Buf text = {0};
    Buf command = {0};
    int process =
        file_read_in(directory, PID_FILE, &text) ? (int)strtol(buf_text(&text), NULL, 10) : 0;
    char *path = mem_format("/proc/%d/cmdline", process);

    if (file_read(path, &command) && span_after(buf_span(&command), directory).start != NULL)
        stop_process(process);
    free(path);
    buf_free(&command);
    buf_free(&text);
}
