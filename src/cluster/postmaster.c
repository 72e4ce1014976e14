#include "cluster/postmaster.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/quote.h"
#include "io/process.h"

/* A new server that is asked to stop while it restarts after a crash can hang for good. */
#define FAST_STOP_SECONDS 2.0
#define IMMEDIATE_STOP_SECONDS 7.5
#define STOP_SECONDS 60.0

typedef enum LockLine {
    LOCK_PID,
    LOCK_DIRECTORY,
    LOCK_STARTED,
    LOCK_PORT,
    LOCK_SOCKET_DIRECTORY,
    LOCK_ADDRESS,
    LOCK_MEMORY,
    LOCK_STATUS,
    LOCK_LINES,
} LockLine;

/* Returns the process, or 0 if it is gone.  Lines that are not written yet are left empty. */
static pid_t read_lock_file(const char *datadir, Buf *text, Span lines[LOCK_LINES])
{
    uint64_t pid;

    (void)!file_read_in(datadir, "postmaster.pid", text);

    Span rest = buf_span(text);
    for (size_t i = 0; i < LOCK_LINES; i++)
        if (!span_split(&rest, '\n', &lines[i]))
            lines[i] = span_of("");
    return span_to_uint(lines[LOCK_PID], INT32_MAX, &pid) && pid > 1 && kill((pid_t)pid, 0) == 0
               ? (pid_t)pid
               : 0;
}

bool postmaster_find_endpoint(Arena *arena, const char *datadir, Endpoint *endpoint)
{
    Buf text = {0};
    Span lines[LOCK_LINES];

    /* A server in another container has a process that cannot be seen from here. */
    read_lock_file(datadir, &text, lines);

    Span port = lines[LOCK_PORT];
    Span socket = lines[LOCK_SOCKET_DIRECTORY];
    if (port.length > 0 && endpoint->port == NULL)
        endpoint->port = arena_strndup(arena, port.start, port.length);
    if (port.length > 0 && endpoint->host == NULL)
        endpoint->host =
            socket.length ? arena_strndup(arena, socket.start, socket.length) : "localhost";
    buf_free(&text);
    return port.length > 0;
}

/* The command line, from the kernel where it shows it: the file is written late in a start. */
static bool is_in_upgrade_mode(pid_t pid, const char *datadir)
{
    char *process = mem_format("/proc/%ld", (long)pid);
    Buf command = {0};
    bool found = file_read_in(process, "cmdline", &command)
                     ? memmem(buf_text(&command), command.length, "\0-b", 4) != NULL
                     : file_read_in(datadir, "postmaster.opts", &command) &&
                           strstr(buf_text(&command), " \"-b\"") != NULL;

    buf_free(&command);
    free(process);
    return found;
}

static pid_t running_server(const char *datadir)
{
    Buf text = {0};
    Span lines[LOCK_LINES];
    pid_t pid = read_lock_file(datadir, &text, lines);

    buf_free(&text);
    return pid != 0 && process_is_alive(pid) ? pid : 0;
}

bool postmaster_is_running(const char *datadir)
{
    return running_server(datadir) != 0;
}

/* The file has the program, and then each argument between double quotes, with nothing escaped. */
const char *postmaster_options(Arena *arena, const char *datadir)
{
    Buf text = {0};
    Buf options = {0};
    bool is_directory = false;

    (void)!file_read_in(datadir, "postmaster.opts", &text);
    buf_truncate(&text, span_without_newlines(buf_span(&text)).length);
    buf_add_text(&text, " \"");
    for (const char *word = strstr(text.data, " \"") + 2, *end;
         (end = strstr(word, "\" \"")) != NULL; word = end + 3) {
        const char *argument = arena_strndup(arena, word, (size_t)(end - word));

        if (!is_directory && !text_starts_with(argument, "-D")) {
            buf_separate(&options, " ");
            quote_shell(&options, argument);
        }
        is_directory = text_is(argument, "-D");
    }

    const char *result = arena_strdup(arena, buf_text(&options));
    buf_free(&text);
    buf_free(&options);
    return result;
}

bool postmaster_is_ready(const char *datadir)
{
    Buf text = {0};
    Span lines[LOCK_LINES];
    bool ready = read_lock_file(datadir, &text, lines) != 0 &&
                 text_starts_with(lines[LOCK_STATUS].start, "ready");

    buf_free(&text);
    return ready;
}

bool postmaster_has_served(const char *datadir, time_t since)
{
    char *path = mem_format("%s/postmaster.opts", datadir);
    pid_t pid = running_server(datadir);
    struct stat status;

    /* "since" lies a second early, and a start in that second came before the run. */
    bool served = (pid != 0 || (stat(path, &status) == 0 && status.st_mtime > since + 1)) &&
                  !is_in_upgrade_mode(pid, datadir);
    free(path);
    return served;
}

static pid_t find_postmaster(const char *datadir, time_t since)
{
    Buf text = {0};
    Span lines[LOCK_LINES];
    uint64_t started;
    pid_t pid = read_lock_file(datadir, &text, lines);
    bool ours = pid != 0 && span_to_uint(lines[LOCK_STARTED], INT64_MAX, &started) &&
                (time_t)started >= since && is_in_upgrade_mode(pid, datadir);

    buf_free(&text);
    return ours ? pid : 0;
}

bool postmaster_stop_both(const char *old_datadir, const char *new_datadir, bool disposable,
                          time_t since)
{
    double began = clock_now();

    for (;; clock_sleep(0.02)) {
        pid_t old = find_postmaster(old_datadir, since);
        pid_t new = find_postmaster(new_datadir, since);
        double waited = clock_now() - began;

        if ((old == 0 && new == 0) || waited > STOP_SECONDS)
            return old == 0 && new == 0;
        if (old != 0)
            kill(old, SIGINT);
        if (new != 0 && new != old)
            kill(new, !disposable || waited < FAST_STOP_SECONDS ? SIGINT
                      : waited < IMMEDIATE_STOP_SECONDS         ? SIGQUIT
                                                                : SIGKILL);
    }
}
