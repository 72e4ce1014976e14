#include "io/process.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "base/signals.h"

#define STREAMS 2
#define READ_SIZE 65536

/* A daemon that the child left behind may hold its pipes open for good. */
#define LINGER_MS 2000

struct Process {
    ProcessSpec spec;
    uv_process_t handle;
    uv_pipe_t pipes[STREAMS];
    uv_timer_t linger;
    int open_handles;
    int open_pipes;
    bool started;
    bool exited;
    int status;
    char buffer[READ_SIZE];
};

static void on_closed(uv_handle_t *handle)
{
    Process *process = handle->data;

    if (--process->open_handles > 0)
        return;
    if (process->started)
        process->spec.exited(process->spec.context, process->status);
    free(process);
}

static void close_handle(void *handle)
{
    if (!uv_is_closing(handle))
        uv_close(handle, on_closed);
}

static void close_all(Process *process)
{
    close_handle(&process->handle);
    close_handle(&process->linger);
    for (int i = 0; i < STREAMS; i++)
        close_handle(&process->pipes[i]);
}

static void on_linger(uv_timer_t *timer)
{
    close_all(timer->data);
}

static void close_when_drained(Process *process)
{
    if (process->exited && process->open_pipes == 0) {
        close_all(process);
    } else if (process->exited) {
        /* The loop's clock may be behind, and the timer would then fire before the pipes are read.
         */
        uv_update_time(process->linger.loop);
        uv_timer_start(&process->linger, on_linger, LINGER_MS, 0);
    }
}

static bool is_server(const char *process)
{
    char *directory = mem_format("/proc/%s", process);
    Buf name = {0};
    bool found = file_read_in(directory, "comm", &name) &&
                 (text_is(name.data, "postgres\n") || text_is(name.data, "postmaster\n"));

    buf_free(&name);
    free(directory);
    return found;
}

/* The group is stopped meanwhile, so that no member can fork one that the listing lacks. */
static void kill_members(int group)
{
    Args processes = {0};
    uint64_t pid;

    if (kill(-group, SIGSTOP) != 0)
        return;
    (void)!file_list("/proc", &processes);
    vec_each (process, &processes)
        if (span_to_uint(span_of(*process), INT32_MAX, &pid) && getpgid((pid_t)pid) == group &&
            !is_server(*process))
            kill((pid_t)pid, SIGKILL);
    kill(-group, SIGCONT);
    args_free(&processes);
}

void process_kill_group(int leader)
{
    kill(leader, SIGKILL);
    kill_members(leader);
}

static void on_process_exit(uv_process_t *handle, int64_t status, int signal_number)
{
    Process *process = handle->data;
    const Watcher *watcher = process->spec.watcher;

    process->exited = true;
    process->status = signal_number ? 128 + signal_number : (int)status;
    if (watcher != NULL) {
        /* A leader that failed may leave workers behind. */
        if (process->status != 0)
            kill_members(handle->pid);
        watcher->changed(watcher->context, handle->pid, false);
    }
    close_when_drained(process);
}

static void on_alloc(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer)
{
    Process *process = handle->data;

    *buffer = uv_buf_init(process->buffer, sizeof(process->buffer));
}

static void on_read(uv_stream_t *stream, ssize_t length, const uv_buf_t *buffer)
{
    Process *process = stream->data;
    bool is_output = stream == (uv_stream_t *)&process->pipes[0];

    if (length > 0)
        (is_output ? process->spec.output : process->spec.errors)(
            process->spec.context, (Span){buffer->base, (size_t)length});
    if (length < 0) {
        uv_read_stop(stream);
        process->open_pipes--;
    }
    close_when_drained(process);
}

Process *process_start(uv_loop_t *loop, const ProcessSpec *spec, Error *error)
{
    Process *process = mem_alloc(1, sizeof(*process));
    uv_file ends[STREAMS][2] = {{-1, -1}, {-1, -1}};
    int streams = spec->errors ? STREAMS : 1;
    int result = 0;

    process->spec = *spec;
    process->open_handles = STREAMS + 2;
    uv_timer_init(loop, &process->linger);
    for (int i = 0; i < STREAMS; i++) {
        uv_pipe_init(loop, &process->pipes[i], 0);
        process->pipes[i].data = process;
        if (i < streams && result == 0 && (result = uv_pipe(ends[i], UV_NONBLOCK_PIPE, 0)) == 0)
            result = uv_pipe_open(&process->pipes[i], ends[i][0]);
    }

    uv_stdio_container_t stdio[] = {{.flags = UV_IGNORE},
                                    {.flags = UV_INHERIT_FD, .data.fd = ends[0][1]},
                                    {.flags = UV_INHERIT_FD, .data.fd = ends[streams - 1][1]}};
    if (spec->shares_stdio) {
        stdio[STDIN_FILENO] =
            (uv_stdio_container_t){.flags = UV_INHERIT_FD, .data.fd = STDIN_FILENO};
        stdio[STDERR_FILENO].data.fd = STDERR_FILENO;
    }

    uv_process_options_t options = {
        .exit_cb = on_process_exit,
        .file = spec->arguments[0],
        .args = (char **)spec->arguments,
        .env = (char **)spec->environment,
        .cwd = spec->directory,
        .flags = spec->watcher || spec->own_session ? UV_PROCESS_DETACHED : 0,
        .stdio_count = lengthof(stdio),
        .stdio = stdio,
    };

    /* Even a spawn that fails, as it must without its pipes, leaves a handle to close. */
    int spawned = uv_spawn(loop, &process->handle, &options);
    process->handle.data = process->linger.data = process;
    for (int i = 0; i < streams; i++)
        if (ends[i][1] >= 0)
            close(ends[i][1]);
    if (result != 0 || spawned != 0) {
        error_set(error, "could not run \"%s\": %s", spec->arguments[0],
                  uv_strerror(result ? result : spawned));
        close_all(process);
        return NULL;
    }
    process->started = true;
    process->open_pipes = streams;

    /* This fails only for a handle that is closing or not readable. */
    for (int i = 0; i < streams; i++)
        (void)uv_read_start((uv_stream_t *)&process->pipes[i], on_alloc, on_read);
    if (spec->watcher != NULL)
        spec->watcher->changed(spec->watcher->context, process->handle.pid, true);
    return process;
}

int process_id(const Process *process)
{
    return process->exited ? 0 : process->handle.pid;
}

void process_kill(const Process *process)
{
    if (process == NULL || process->exited)
        return;
    if (process->spec.watcher != NULL)
        process_kill_group(process->handle.pid);
    else
        kill(process->handle.pid, SIGKILL);
}

void process_set_variable(Args *environment, const char *name, const char *value)
{
    Args result = {0};
    size_t length = strlen(name);

    for (char **item = environment->items ? environment->items : environ; *item != NULL; item++)
        if (strncmp(*item, name, length) != 0 || (*item)[length] != '=')
            args_add(&result, *item);

    /* Adding and taking away leaves a terminated vector even if it is empty. */
    args_format(&result, "%s=%s", name, value ? value : "");
    if (value == NULL) {
        free(result.items[--result.count]);
        result.items[result.count] = NULL;
    }
    args_free(environment);
    *environment = result;
}

/* gettext puts this variable before LC_ALL, LC_MESSAGES and a server's lc_messages. */
void process_ask_for_english(Args *environment)
{
    process_set_variable(environment, "LANGUAGE", "C");
}

bool process_error(Error *error, const char *program, int status)
{
    if (status > 128)
        return error_set(error, "%s was terminated by signal %d: %s", program, status - 128,
                         strsignal(status - 128));
    return error_set(error, "%s exited with status %d", program, status);
}

uint64_t process_private_memory(int pid)
{
    static const char label[] = "RssAnon:";
    char *path = mem_format("/proc/%d/status", pid);
    Buf status = {0};
    const char *found = file_read(path, &status) ? strstr(buf_text(&status), label) : NULL;
    uint64_t bytes = found ? strtoull(found + strlen(label), NULL, 10) * 1024 : 0;

    buf_free(&status);
    free(path);
    return bytes;
}

/* The command line would not do to tell a zombie, since it is also empty during an exec. */
bool process_is_alive(int pid)
{
    char *path = mem_format("/proc/%d/stat", pid);
    Buf status = {0};
    bool alive = file_read(path, &status)
                     ? !span_starts_with_any(span_after_last(buf_span(&status), ") "), "ZX")
                     : kill(pid, 0) == 0;

    buf_free(&status);
    free(path);
    return alive;
}

bool process_works_in(int pid, const char *directory)
{
    char *path = mem_format("/proc/%d/cwd", pid);
    bool same = file_is_same(path, directory);

    free(path);
    return same;
}
