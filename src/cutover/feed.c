#include "cutover/feed.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

#define PIPE_BYTES (1024 * 1024)

static int spawn(pid_t *pid, const char *command, char *const *environment, int input,
                 const char *output)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigset_t all;

    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output, O_WRONLY | O_CREAT | O_TRUNC,
                                     0600);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);

    int cause = posix_spawn(pid, "/bin/sh", &actions, &attributes,
                            (char *[]){"/bin/sh", "-c", (char *)command, NULL}, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return cause;
}

bool feed_start(Feed *feed, const char *command, char *const *environment, const char *output,
                Error *error)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0)
        return error_set(error, "could not create a pipe: %s", strerror(errno));
    *feed = (Feed){.input = ends[1], .open = true};
    (void)fcntl(feed->input, F_SETFL, O_NONBLOCK);
    (void)fcntl(feed->input, F_SETPIPE_SZ, PIPE_BYTES);

    int cause = spawn(&feed->pid, command, environment, ends[0], output);
    close(ends[0]);
    if (cause == 0)
        return true;
    feed->pid = 0;
    feed_close(feed);
    return error_set(error, "could not run \"/bin/sh\": %s", strerror(cause));
}

bool feed_advance(Feed *feed, int file, uint64_t size)
{
    off_t offset = (off_t)feed->sent;
    ssize_t length = 0;
    int status;

    if (feed->open && feed->sent < size &&
        (length = sendfile(feed->input, file, &offset, size - feed->sent)) < 0 && errno != EAGAIN)
        feed_close(feed);
    feed->sent = (uint64_t)offset;
    if (feed->pid > 0 && waitpid(feed->pid, &status, WNOHANG) == feed->pid) {
        feed->pid = 0;
        feed->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        feed_close(feed);
    }
    return length > 0;
}

void feed_close(Feed *feed)
{
    if (feed->open)
        close(feed->input);
    feed->open = false;
}
