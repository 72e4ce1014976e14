#include "service/service.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "cluster/bindir.h"
#include "cluster/control.h"
#include "io/capture.h"
#include "io/server_log.h"
#include "server/pg_ctl.h"
#include "server/postmaster.h"
#include "service/command_check.h"

/* For pg_ctl, whose own minute is too short for a large checkpoint or a recovery. */
#define PATIENCE "3600"
#define POLL_SECONDS 0.005
#define PATRONI "Patroni"

/* Its own control group, or that of a unit of systemd. */
static const char *group_of(Arena *arena, const char *process)
{
    Buf groups = {0};

    (void)!file_read(arena_format(arena, "/proc/%s/cgroup", process), &groups);

    Span line = span_after(buf_span(&groups), "name=systemd:");
    if (line.start == NULL)
        line = span_after(buf_span(&groups), "0::");

    const char *group =
        line.start ? arena_strndup(arena, line.start, strcspn(line.start, "\n")) : "";
    buf_free(&groups);
    return group;
}

/* A server that shares this process's unit was started by hand, in whatever runs both. */
static const char *find_manager(Service *service, int pid)
{
    Arena *arena = &service->arena;
    const char *group = group_of(arena, arena_format(arena, "%d", pid));

    if (file_exists_in(service->old->datadir, "patroni.dynamic.json"))
        return PATRONI;
    if (text_is(strrchr(group, '.'), ".service") && !text_is(group, group_of(arena, "self")))
        return arena_format(arena, "systemd, as %s", path_name(group));
    return NULL;
}

static bool find_old_server(Service *service, Error *error)
{
    Arena *arena = &service->arena;
    const char *datadir = service->old->datadir;
    int pid = postmaster_process(datadir);
    struct stat status;

    service->serving = service->old;
    service->endpoint = service->old->endpoint;
    service->endpoint.options = QUERY_WITHOUT_WAITING;
    if (pid == 0 || !postmaster_find_endpoint(arena, datadir, &service->endpoint)) {
        error_set(error, "no server is running in \"%s\"", datadir);
        return error_hint(error, "\"pg_hoist status\" for the same clusters says which "
                                 "cluster is the live one, and what may be done.");
    }

    const char *manager = find_manager(service, pid);
    if (manager != NULL && service->settings->stop_command == NULL &&
        (service->debian == NULL || text_is(manager, PATRONI))) {
        error_set(error, "the old server is run by %s, which would start it again", manager);
        if (strstr(manager, "postgresql@") != NULL)
            error_hint(error,
                       "Name the cluster with --cluster, such as --cluster 15/main. Or else:");
        return error_hint(error, "Give --stop-command, --start-command and --restart-old-command.");
    }
    service->log = path_resolve(arena, arena_format(arena, "/proc/%d/fd/%d", pid, STDERR_FILENO));
    if (service->log != NULL && (stat(service->log, &status) != 0 || !S_ISREG(status.st_mode) ||
                                 access(service->log, W_OK) != 0))
        service->log = NULL;
    return true;
}

void service_set_facts(const Service *service, Args *environment)
{
    MajorName old = major_name(bindir_major(service->old->bindir));
    MajorName new = major_name(bindir_major(service->new->bindir));
    const char *const facts[][2] = {
        {"PG_HOIST_OLD_BINDIR", service->old->bindir},
        {"PG_HOIST_NEW_BINDIR", service->new->bindir},
        {"PG_HOIST_OLD_DATADIR", service->old->directory},
        {"PG_HOIST_NEW_DATADIR", service->new->directory},
        {"PG_HOIST_OLD_VERSION", old.text},
        {"PG_HOIST_NEW_VERSION", new.text},
        {"PG_HOIST_SERVING", service->serving == service->old ? "old" : "new"},
        {"PG_HOIST_HOST", service->endpoint.host},
        {"PG_HOIST_PORT", service->endpoint.port}};

    for (size_t i = 0; i < lengthof(facts); i++)
        process_set_variable(environment, facts[i][0], facts[i][1]);
}

bool service_check_commands(Service *service, Error *error)
{
    const Settings *settings = service->settings;
    const char *const commands[][2] = {
        {"pause", settings->pause_command},    {"stop", settings->stop_command},
        {"start", settings->start_command},    {"ready", settings->ready_command},
        {"resume", settings->resume_command},  {"restart-old", settings->restart_old_command},
        {"standby", settings->standby_command}};
    Args environment = {0};
    bool ok = true;

    service_set_facts(service, &environment);
    for (size_t i = 0; ok && i < lengthof(commands); i++)
        ok = commands[i][1] == NULL ||
             command_check(commands[i][0], commands[i][1], environment.items, error);
    args_free(&environment);
    return ok;
}

bool service_open(Service *service, Error *error)
{
    return find_old_server(service, error) && service_check_commands(service, error);
}

/*
 * Its output goes to a file: a server that it starts would hold a pipe open, and a terminal that
 * has hung up would fail it.  Its text is never shown, because it may hold a password.
 */
static bool run_command(Service *service, const char *name, const char *command,
                        CaptureOptions options, Error *error)
{
    char *path = arena_format(&service->arena, "%s/%s.out", service->private_directory, name);
    Args environment = {0};
    Buf output = {0};

    service_set_facts(service, &environment);
    options.environment = environment.items;
    options.own_session = true;
    options.name = arena_format(&service->arena, "the %s command", name);

    bool ok = capture_run((char *[]){"/bin/sh", "-c", "exec /bin/sh -c \"$0\" >\"$1\" 2>&1",
                                     arena_strdup(&service->arena, command), path, NULL},
                          options, &output, error);
    if (file_read(path, &output) && output.length > 0 && !ok)
        error_detail(error, "%s", output.data);
    for (Span rest = span_without_newlines(buf_span(&output)), line;
         ok && rest.length > 0 && span_split(&rest, '\n', &line);)
        log_line("%s command: %.*s", name, SPAN_ARGS(line));
    args_free(&environment);
    buf_free(&output);
    return ok;
}

bool service_pause(Service *service, Error *error)
{
    const Settings *settings = service->settings;
    double limit = clock_now() + (double)settings->timeout;

    if (settings->pause_command == NULL ||
        run_command(service, "pause", settings->pause_command,
                    (CaptureOptions){.interruptible = true, .seconds = settings->timeout}, error))
        return true;
    if (clock_now() >= limit)
        error_detail(error, "PgBouncer's PAUSE waits for every open transaction. Under session "
                            "pooling it cannot finish while any client is connected.");
    return false;
}

bool service_ready(Service *service, Error *error)
{
    return run_command(service, "ready", service->settings->ready_command,
                       (CaptureOptions){.interruptible = true}, error);
}

bool service_resume(Service *service, Error *error)
{
    const char *command = service->settings->resume_command;

    return command == NULL || run_command(service, "resume", command, (CaptureOptions){0}, error);
}

static bool run_pg_ctl(Service *service, const Cluster *cluster, char *const *words,
                       CaptureOptions options, Error *error)
{
    Args command = {0};
    Buf output = {0};

    args_add_all(&command, (char *[]){path_join(&service->arena, cluster->bindir, "pg_ctl"), "-w",
                                      "-t", PATIENCE, "-D", (char *)cluster->directory, NULL});
    args_add_all(&command, words);
    options.own_session = true;
    options.subject = cluster->datadir;

    bool ok = capture_run(command.items, options, &output, error);
    args_free(&command);
    buf_free(&output);
    return ok;
}

/* A command may return before the server has done what it was told. */
static bool has_stopped(const Service *service, CaptureTick tick)
{
    double limit = clock_now() + (double)service->settings->timeout;

    for (; postmaster_is_running(service->old->datadir); clock_sleep(POLL_SECONDS)) {
        if (clock_now() > limit && !postmaster_is_stopping(service->old->datadir))
            return false;
        capture_tick(tick);
    }
    return true;
}

static bool tell_to_stop(Service *service, CaptureTick tick, Error *error)
{
    const char *command = service->settings->stop_command;

    if (command != NULL)
        return run_command(service, "stop", command, (CaptureOptions){.tick = tick}, error);
    if (service->debian != NULL)
        return debian_stop_old(service->debian, tick, error);
    return run_pg_ctl(service, service->old, (char *[]){"-m", "fast", "stop", NULL},
                      (CaptureOptions){.tick = tick,
                                       .has_done = postmaster_is_running(service->old->datadir)
                                                       ? pg_ctl_has_stopped
                                                       : NULL},
                      error);
}

bool service_stop(Service *service, CaptureTick tick, Error *error)
{
    const Cluster *old = service->old;
    Control control = {0};
    bool ok = tell_to_stop(service, tick, error) &&
              (has_stopped(service, tick) ||
               error_set(error, "the stop command has left the old server running")) &&
              control_read(&control, old->bindir, old->datadir, error) &&
              (control.shut_down || control.standby ||
               error_set(error, "the old server did not shut down cleanly"));

    /* Whatever follows must not meet a server that is half-way down. */
    for (; !ok && postmaster_is_stopping(old->datadir); clock_sleep(POLL_SECONDS))
        capture_tick(tick);
    control_free(&control);
    return ok;
}

static bool start_by_pg_ctl(Service *service, const Cluster *cluster, Error *error)
{
    Arena *arena = &service->arena;
    bool is_old = cluster == service->old;
    bool in_old =
        service->log && path_below(service->log, path_resolve(arena, service->old->datadir));
    char *log = service->log && (is_old || !in_old)
                    ? arena_strdup(arena, service->log)
                    : path_join(arena, cluster->datadir, "pg_hoist.log");
    char *options =
        arena_strdup(arena, buf_text(is_old ? &service->options.old : &service->options.new));
    uint64_t earlier = file_size(log);
    Buf text = {0};
    bool ok = run_pg_ctl(service, cluster, (char *[]){"-l", log, "-o", options, "start", NULL},
                         (CaptureOptions){.has_done = pg_ctl_has_started}, error);

    if (!ok && file_read_from(log, earlier, &text))
        server_log_explain(buf_span(&text), error);
    service->new_log = is_old ? NULL : log;
    log_line("the %s server's output goes to \"%s\"", is_old ? "old" : "new", log);
    buf_free(&text);
    return ok;
}

/* One that recovers, or whose start command has not waited for it, may take any time. */
bool service_await(Service *service, const Cluster *cluster, Error *error)
{
    double limit = clock_now() + (double)service->settings->timeout;
    Endpoint found = {.user = service->endpoint.user, .options = QUERY_WITHOUT_WAITING};

    while (!postmaster_is_running(cluster->datadir) ||
           !postmaster_find_endpoint(&service->arena, cluster->datadir, &found) ||
           !query_is_accepted(&found)) {
        if (clock_now() > limit && !postmaster_is_starting(cluster->datadir))
            return error_set(error, "no server in \"%s\" has answered within %" PRIu64 " s",
                             cluster->datadir, service->settings->timeout);
        found.host = found.port = NULL;
        clock_sleep(POLL_SECONDS);
    }
    service->serving = cluster;
    service->endpoint = found;
    return true;
}

static bool tell_to_start(Service *service, const Cluster *cluster, Error *error)
{
    Debian *debian = service->debian;
    bool is_old = cluster == service->old;
    const char *command =
        is_old ? service->settings->restart_old_command : service->settings->start_command;

    if (command != NULL)
        return run_command(service, is_old ? "restart-old" : "start", command, (CaptureOptions){0},
                           error);
    if (debian != NULL)
        return debian_start(debian, is_old ? &debian->old : &debian->new, error);
    return start_by_pg_ctl(service, cluster, error);
}

bool service_start(Service *service, const Cluster *cluster, Error *error)
{
    Debian *debian = service->debian;
    Error trouble = {0};

    if (debian != NULL && cluster == service->new && !debian_hand_over(debian, error))
        return false;
    if (debian != NULL && cluster == service->old && !debian_hand_back(debian, &trouble))
        report_warn(service->report, NULL, &trouble);
    error_clear(&trouble);
    if (tell_to_start(service, cluster, error))
        return service_await(service, cluster, error);
    if (!postmaster_is_running(cluster->datadir) || !service_await(service, cluster, error))
        return false;
    report_warn(service->report, NULL, error);
    error_clear(error);
    return true;
}

void service_conclude(Service *service)
{
    Debian *debian = service->debian;
    Error warning = {0};

    if (debian == NULL)
        return;
    if (!debian_conclude(debian, &warning)) {
        error_prefix(&warning, "the old cluster may still have the new one's port: ");
        report_warn(service->report, NULL, &warning);
        error_clear(&warning);
    }
    if (debian_bypasses_systemd(debian) && service->settings->start_command == NULL) {
        error_set(&warning,
                  "the new server does not run under systemd, which only root can ask for");
        error_hint(&warning,
                   "As root, run \"systemctl daemon-reload\". At a quiet time, stop and start the "
                   "server with \"pg_ctlcluster %s %s\".",
                   debian->new.version, debian->name);
        report_warn_for_later(service->report, NULL, &warning);
        error_clear(&warning);
    }
}

void service_free(Service *service)
{
    start_options_free(&service->options);
    arena_free(&service->arena);
}
