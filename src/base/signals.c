#include "base/signals.h"

static const int stopping[SIGNALS_STOPPING_COUNT] = {SIGINT, SIGTERM, SIGHUP};

void signals_stopping(sigset_t *signals)
{
    struct sigaction hangup;

    sigemptyset(signals);
    for (size_t i = 0; i < lengthof(stopping); i++)
        sigaddset(signals, stopping[i]);
    if (sigaction(SIGHUP, NULL, &hangup) != 0 || hangup.sa_handler == SIG_IGN)
        sigdelset(signals, SIGHUP);
}

void signals_mask(int how)
{
    sigset_t signals;

    signals_stopping(&signals);
    sigprocmask(how, &signals, NULL);
}

bool signals_check(Error *error)
{
    sigset_t pending;

    if (sigpending(&pending) == 0)
        for (size_t i = 0; i < lengthof(stopping); i++)
            if (sigismember(&pending, stopping[i]))
                return error_set(error, "interrupted");
    return true;
}

int signals_take(void)
{
    sigset_t signals;

    signals_stopping(&signals);

    int taken = sigtimedwait(&signals, NULL, &(struct timespec){0});
    return MAX_OF(taken, 0);
}

void signals_release(const sigset_t *signals, void (*action)(int))
{
    for (size_t i = 0; i < lengthof(stopping); i++)
        if (sigismember(signals, stopping[i]))
            (void)signal(stopping[i], action);
    sigprocmask(SIG_UNBLOCK, signals, NULL);
}

void signals_ignore(void)
{
    sigset_t signals;

    signals_stopping(&signals);
    signals_release(&signals, SIG_IGN);
}

void signals_catch(void)
{
    signals_mask(SIG_BLOCK);
    (void)signal(SIGINT, SIG_DFL);
    (void)signal(SIGTERM, SIG_DFL);
}
