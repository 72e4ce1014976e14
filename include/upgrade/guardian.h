/*
 * A process that cleans up after this one, however this one ends.
 *
 * pg_ctl detaches the postmaster and pg_upgrade handles no signal, so nothing else would stop
 * the servers after a SIGKILL.  The guardian waits for a pipe from its parent to close, kills the
 * children that it has been told of, and cleans the site.  A normal end takes the same path.
 */
#ifndef UPGRADE_GUARDIAN_H
#define UPGRADE_GUARDIAN_H

#include "replay/process.h"
#include "upgrade/site.h"

typedef struct Guardian {
    Watcher watcher; /* for every child's ProcessSpec; the guardian must not be moved */
    const Site *site;
    pid_t pid;
    int pipe;
} Guardian;

/* Forks, so it must come before any event loop.  It inherits the site's locks. */
bool guardian_start(Guardian *guardian, const Site *site, Error *error) MUST_CHECK;

/* Waits for the clean-up.  "interrupted" allows for a server that was just being started. */
bool guardian_finish(Guardian *guardian, bool interrupted);

#endif
