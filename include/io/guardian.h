/*
 * A process that cleans up after this one, however this one ends.
 *
 * pg_ctl detaches the postmaster and pg_upgrade handles no signal, so nothing else would stop
 * the servers after a SIGKILL.  The guardian waits for a pipe from its parent to close, kills the
 * children that it has been told of, and cleans up.  A normal end takes the same path.
 */
#ifndef IO_GUARDIAN_H
#define IO_GUARDIAN_H

#include "io/process.h"

/* Both run in the guardian, on its copy of the memory as it was at guardian_start(). */
typedef struct Duty {
    bool (*clean_up)(const void *context); /* returns whether the servers have stopped */
    bool (*spare_children)(
        const void *context); /* optional: wait for them instead of killing them */
    const void *context;
} Duty;

typedef struct Guardian {
    Watcher watcher; /* for every child's ProcessSpec; the guardian must not be moved */
    Duty duty;
    pid_t pid;
    int pipe;
} Guardian;

/* Forks, so it must come before any event loop.  It inherits this process's locks. */
bool guardian_start(Guardian *guardian, Duty duty, Error *error) MUST_CHECK;

/* Waits for the clean-up.  "interrupted" allows for a server that was just being started. */
bool guardian_finish(Guardian *guardian, bool interrupted);

#endif
