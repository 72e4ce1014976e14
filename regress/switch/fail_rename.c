/*
 * Preloaded into one process, whose rename number $FAULT_AT fails.  With $FAULT_KILLS, the process
 * is killed instead.  Its children are left alone.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static pid_t victim;
static long left;

__attribute__((constructor)) static void begin(void)
{
    const char *number = getenv("FAULT_AT");

    victim = getpid();
    left = number != NULL ? strtol(number, NULL, 10) : 0;
    unsetenv("LD_PRELOAD");
}

int rename(const char *old, const char *new)
{
    if (getpid() != victim || --left != 0)
        return renameat(AT_FDCWD, old, AT_FDCWD, new);
    dprintf(STDERR_FILENO, "fault: rename of %s\n", old);
    if (getenv("FAULT_KILLS") != NULL)
        (void)raise(SIGKILL);
    errno = EIO;
    return -1;
}
