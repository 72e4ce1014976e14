/*
 * Runs work in a child process with a scratch directory, and removes that directory, and stops
 * the server in it, however the work or this process ends.
 */
#ifndef REHEARSE_SCRATCH_GUARD_H
#define REHEARSE_SCRATCH_GUARD_H

#include <time.h>

#include "base/error.h"
#include "base/settings.h"

typedef struct ScratchGuard {
    const char *stage; /* the scratch directory is made inside this one, unless it is NULL */

    const Settings *settings; /* their report gets a refusal to begin, unless they are NULL */

    /* Set before the work is called.  The work's current directory is "directory". */
    const char *directory;
    const char *datadir;
    const char *socket_directory;

    time_t started;
    Arena arena;
} ScratchGuard;

/* Returns the work's exit status; 128 + N if signal N stopped it. */
int scratch_guard_run(ScratchGuard *guard,
                      int (*work)(const ScratchGuard *guard, const void *context),
                      const void *context);

#endif
