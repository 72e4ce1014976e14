#include "service/debian_helper.h"

#include <errno.h>
#include <fcntl.h>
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

static bool run_verb(const DebianHelper *helper, DebianVerb verb, Buf *output)
{
    char *old = (char *)helper->old_version;
    char *new = (char *)helper->new_version;
    char *name = (char *)helper->name;
    char *const commands[][5] = {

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
static void serve(const DebianHelper *helper, int socket)
{
    int null = open("/dev/null", O_RDWR);
    unsigned char verb;

    setsid();
    for (int fd = STDIN_FILENO; null >= 0 && fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    while (recv(socket, &verb, 1, 0) > 0) {
        Buf answer = {0};

        buf_add_char(&answer, '-');
        if (run_verb(helper, (DebianVerb)verb, &answer))
            answer.data[0] = SUCCESS;
        (void)!send(socket, answer.data, MIN_OF(answer.length, MOST_ANSWER_BYTES), MSG_NOSIGNAL);
        buf_free(&answer);
    }
}

bool debian_helper_start(DebianHelper *helper, Error *error)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return error_set(error, "could not create a socket: %s", strerror(errno));
    helper->privileged = geteuid() == 0;
    helper->pid = fork();
    if (helper->pid == 0) {
        close(ends[0]);
        serve(helper, ends[1]);
        _exit(0);
    }
    if (helper->pid < 0) {
        error_set(error, "could not fork: %s", strerror(errno));
        close(ends[0]);
    }
    close(ends[1]);
    helper->socket = ends[0];
    return helper->pid > 0;
}

static bool take_answer(DebianHelper *helper, Error *error)
{
    char answer[MOST_ANSWER_BYTES + 1];
    ssize_t length = recv(helper->socket, answer, MOST_ANSWER_BYTES, 0);

    helper->unanswered = false;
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

bool debian_helper_run(DebianHelper *helper, DebianVerb verb, CaptureTick tick,
                       const char *ready_in, Error *error)
{
    struct pollfd answer = {.fd = helper->socket, .events = POLLIN};
    Error outdated = {0};
    unsigned char request = (unsigned char)verb;

    if (helper->unanswered)
        (void)take_answer(helper, &outdated);
    error_clear(&outdated);
    helper->unanswered = send(helper->socket, &request, 1, MSG_NOSIGNAL) > 0;
    while (helper->unanswered && poll(&answer, 1, POLL_MS) <= 0) {
        if (ready_in != NULL && postmaster_is_running(ready_in) && postmaster_is_ready(ready_in))
            return true;
        capture_tick(tick);
    }
    return take_answer(helper, error);
}

void debian_helper_stop(DebianHelper *helper)
{
    if (helper->pid <= 0)
        return;
    shutdown(helper->socket, SHUT_WR);
    while (waitpid(helper->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    close(helper->socket);
    helper->pid = 0;
}
