#include "server/postmaster.h"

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

/* After a reboot the number may be another process's.  Without a view of that, it is believed. */
int postmaster_process(const char *datadir)
{
    Buf text = {0};
    Span lines[LOCK_LINES];
    pid_t pid = read_lock_file(datadir, &text, lines);
    char *directory = mem_format("/proc/%ld/cwd", (long)pid);
    bool running = pid != 0 && process_is_alive(pid) &&
                   (process_works_in(pid, datadir) || !file_exists(directory));

    buf_free(&text);
    free(directory);
    return running ? pid : 0;
}

bool postmaster_is_running(const char *datadir)
{
    return postmaster_process(datadir) != 0;
}

/* The file has the program, and then each argument between double quotes, with nothing escaped. */
void postmaster_arguments(const char *datadir, Args *out)
{
    Buf text = {0};

    (void)!file_read_in(datadir, "postmaster.opts", &text);
    buf_truncate(&text, span_without_newlines(buf_span(&text)).length);
    buf_add_text(&text, " \"");
    for (char *word = strstr(text.data, " \"") + 2, *end; (end = strstr(word, "\" \"")) != NULL;
         word = end + 3) {
        *end = '\0';
        args_add(out, word);
    }
    buf_free(&text);
}

const char *postmaster_options(Arena *arena, const char *datadir)
{
    Args words = {0};
    Buf options = {0};

    postmaster_arguments(datadir, &words);
    vec_each (word, &words) {
        if (!text_starts_with(*word, "-D") && (word == words.items || !text_is(word[-1], "-D"))) {
            buf_separate(&options, " ");
            quote_shell(&options, *word);
        }
    }

    const char *result = arena_strdup(arena, buf_text(&options));
    args_free(&words);
    buf_free(&options);
    return result;
}

bool postmaster_has_option(const char *datadir, const char *text)
{
    Buf start = {0};
    bool found =
        file_read_in(datadir, "postmaster.opts", &start) && strstr(buf_text(&start), text) != NULL;

    buf_free(&start);
    return found;
}

bool postmaster_was_upgrading(const char *datadir)
{
    return postmaster_has_option(datadir, " \"-b\"");
}

static bool has_status(const char *datadir, const char *status)
{
    Buf text = {0};
    Span lines[LOCK_LINES];
    bool found = read_lock_file(datadir, &text, lines) != 0 &&
                 text_starts_with(lines[LOCK_STATUS].start, status);

    buf_free(&text);
    return found;
}

bool postmaster_is_ready(const char *datadir)
{
    return has_status(datadir, "ready");
}

bool postmaster_is_starting(const char *datadir)
{
    return has_status(datadir, "starting") && postmaster_is_running(datadir);
}

bool postmaster_is_stopping(const char *datadir)
{
    return has_status(datadir, "stopping") && postmaster_is_running(datadir);
}

bool postmaster_has_served(const char *datadir, time_t since)
{
    char *path = mem_format("%s/postmaster.opts", datadir);
    pid_t pid = postmaster_process(datadir);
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
                (time_t)started >= since && is_in_upgrade_mode(pid, datadir) &&
                pid == postmaster_process(datadir);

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
