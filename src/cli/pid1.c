#include "cli/pid1.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

bool pid1_serve(int *status)
{
    sigset_t handled;
    sigset_t previous;

    if (getpid() != 1)
        return false;
    sigemptyset(&handled);
    sigaddset(&handled, SIGCHLD);
    sigaddset(&handled, SIGINT);
    sigaddset(&handled, SIGTERM);
    sigaddset(&handled, SIGHUP);
    sigprocmask(SIG_BLOCK, &handled, &previous);

    pid_t child = fork();
    if (child <= 0) {
        sigprocmask(SIG_SETMASK, &previous, NULL);
        return false;
    }
    for (;;) {
        int received = sigwaitinfo(&handled, NULL);
        int ending;

        if (received > 0 && received != SIGCHLD)
            kill(child, received);
        for (pid_t pid; (pid = waitpid(-1, &ending, WNOHANG)) > 0;) {
            if (pid == child) {
                *status = WIFEXITED(ending) ? WEXITSTATUS(ending) : 128 + WTERMSIG(ending);
                return true;
            }
        }
    }
}
