#include "io/guardian.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"

/* A postmaster whose pg_ctl was killed has left the process group but may have no pid file yet. */
#define START_GRACE_SECONDS 0.5

/* A message is a process group that began, its negative when it ended, or this. */
#define ORDERLY_END 0

static void send_message(const Guardian *guardian, int message)
{
    (void)!file_write_all(guardian->pipe, &message, sizeof(message));
}

static void on_child_changed(void *context, int group, bool running)
{
    send_message(context, running ? group : -group);
}

/* Holding the caller's pipes open would make it wait for the guardian too. */
static void leave_the_caller(void)
{
    static const int ignored[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    int null = open("/dev/null", O_RDWR);
    sigset_t none;

    setsid();
    prctl(PR_SET_NAME, "hoist_guardian");
    for (size_t i = 0; i < lengthof(ignored); i++)
        (void)signal(ignored[i], SIG_IGN);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int fd = STDIN_FILENO; null >= 0 && fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
}

static bool stand_guard(Duty duty, int pipe)
{
    VEC(int) groups = {0};
    bool orderly = false;
    int message;

    while (read(pipe, &message, sizeof(message)) == sizeof(message)) {
        orderly = message == ORDERLY_END;
        if (message > 0)
            vec_push(&groups, message);
        for (size_t i = 0; i < groups.count; i++)
            if (groups.items[i] == -message)
                groups.items[i--] = groups.items[--groups.count];
    }

    bool let_finish = duty.spare_children != NULL && duty.spare_children(duty.context);
    vec_each (group, &groups) {
        while (let_finish && process_is_alive(*group))
            clock_sleep(0.1);
        process_kill_group(*group);
    }
    free(groups.items);
    if (!orderly)
        clock_sleep(START_GRACE_SECONDS);
    return duty.clean_up(duty.context);
}

bool guardian_start(Guardian *guardian, Duty duty, Error *error)
{
    int ends[2];

    *guardian = (Guardian){.watcher = {on_child_changed, guardian}, .duty = duty, .pipe = -1};
    if (pipe2(ends, O_CLOEXEC) != 0)
        return error_set(error, "could not create a pipe: %s", strerror(errno));
    guardian->pid = fork();
    if (guardian->pid == 0) {
        close(ends[1]);
        leave_the_caller();
        _exit(stand_guard(duty, ends[0]) ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    if (guardian->pid < 0)
        error_set(error, "could not fork: %s", strerror(errno));
    close(ends[0]);
    guardian->pipe = ends[1];
    return guardian->pid > 0;
}

bool guardian_finish(Guardian *guardian, bool interrupted)
{
    int status = 0;
    pid_t reaped = -1;

    if (guardian->pipe >= 0) {
        if (!interrupted)
            send_message(guardian, ORDERLY_END);
        close(guardian->pipe);
    }
    while (guardian->pid > 0 && (reaped = waitpid(guardian->pid, &status, 0)) < 0 && errno == EINTR)
        continue;
    if (reaped > 0 && WIFEXITED(status))
        return WEXITSTATUS(status) == EXIT_SUCCESS;

    /* The guardian never started, or was killed. */
    return guardian->duty.clean_up(guardian->duty.context);
}
