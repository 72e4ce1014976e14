#include "service/debian_helper.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "server/postmaster.h"

#define POLL_MS 5
#define MOST_ANSWER_BYTES 8192

/* An answer is this, or else another byte and the command's output. */
#define SUCCESS '+'

/* The new cluster's log is the usual one, and its owner is that of the data directory. */
static bool run_verb(const Debian *debian, DebianVerb verb, char *argument, Buf *output)
{
    char *old = (char *)debian->old.version;
    char *new = (char *)debian->new.version;
    char *name = (char *)debian->name;
    char *const commands[][9] = {
        [DEBIAN_CREATE] = {"/usr/bin/pg_createcluster", "--no-status", "--start-conf", "manual",
                           "--datadir", argument, new, name},
        [DEBIAN_STOP_OLD] = {"/usr/bin/pg_ctlcluster", old, name, "stop"},
        [DEBIAN_START_OLD] = {"/usr/bin/pg_ctlcluster", old, name, "start"},
        [DEBIAN_START_NEW] = {"/usr/bin/pg_ctlcluster", new, name, "start"},
        [DEBIAN_RELOAD_SYSTEMD] = {"/bin/systemctl", "daemon-reload"}};
    Error failure = {0};
    bool ok = (size_t)verb < lengthof(commands) &&
              capture_run(commands[verb], (CaptureOptions){0}, output, &failure);

    if (!ok)
        buf_add_text(output, buf_text(&failure.message));
    error_clear(&failure);
    return ok;
}

/* It has a session of its own, so that no signal from the terminal cuts a start or a stop short. */
static void serve(const Debian *debian, int socket)
{
    int null = open("/dev/null", O_RDWR);
    char request[PATH_MAX + 2];
    ssize_t length;

    setsid();
    for (int fd = STDIN_FILENO; null >= 0 && fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    while ((length = recv(socket, request, sizeof(request) - 1, 0)) > 0) {
        Buf answer = {0};

        request[length] = '\0';
        buf_add_char(&answer, '-');
        if (run_verb(debian, (DebianVerb)request[0], request + 1, &answer))
            answer.data[0] = SUCCESS;
        (void)!send(socket, answer.data, MIN_OF(answer.length, MOST_ANSWER_BYTES), MSG_NOSIGNAL);
        buf_free(&answer);
    }
}

bool debian_helper_start(Debian *debian, Error *error)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return error_set(error, "could not create a socket: %s", strerror(errno));
    debian->privileged = geteuid() == 0;
    debian->helper = fork();
    if (debian->helper == 0) {
        close(ends[0]);
        serve(debian, ends[1]);
        _exit(0);
    }
    if (debian->helper < 0) {
        error_set(error, "could not fork: %s", strerror(errno));
        close(ends[0]);
    }
    close(ends[1]);
    debian->socket = ends[0];
    return debian->helper > 0;
}

static bool take_answer(Debian *debian, Error *error)
{
    char answer[MOST_ANSWER_BYTES + 1];
    ssize_t length = recv(debian->socket, answer, MOST_ANSWER_BYTES, 0);

    debian->unanswered = false;
    if (length <= 0)
        return error_set(error, "the process that runs postgresql-common's programs has ended");
    answer[length] = '\0';
    if (answer[0] == SUCCESS)
        return true;

    /* The cause is on the last line, after the command's own output. */
    char *cause = strrchr(answer, '\n');
    error_set(error, "%s", cause ? cause + 1 : answer + 1);
    if (cause != NULL)
        error_detail(error, "%.*s", (int)(cause - answer - 1), answer + 1);
    return false;
}

bool debian_helper_run(Debian *debian, DebianVerb verb, const char *argument, CaptureTick tick,
                       const char *ready_in, Error *error)
{
    struct pollfd answer = {.fd = debian->socket, .events = POLLIN};
    Error outdated = {0};
    Buf request = {0};

    if (debian->unanswered)
        (void)take_answer(debian, &outdated);
    error_clear(&outdated);
    buf_add_char(&request, (char)verb);
    buf_add_text(&request, argument ? argument : "");
    debian->unanswered = send(debian->socket, request.data, request.length, MSG_NOSIGNAL) > 0;
    buf_free(&request);
    while (debian->unanswered && poll(&answer, 1, POLL_MS) <= 0) {
        if (ready_in != NULL && postmaster_is_running(ready_in) && postmaster_is_ready(ready_in))
            return true;
        if (tick.call != NULL)
            tick.call(tick.context);
    }
    return take_answer(debian, error);
}

void debian_helper_stop(Debian *debian)
{
    if (debian->helper <= 0)
        return;
    shutdown(debian->socket, SHUT_WR);
    while (waitpid(debian->helper, NULL, 0) < 0 && errno == EINTR)
        continue;
    close(debian->socket);
    debian->helper = 0;
}
