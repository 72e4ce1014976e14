/*
 * Runs work that must not disturb production, which may share its processors and its disk.
 *
 * An ordinary user cannot raise a priority again, and a cutover needs its own for the outage.  So
 * the work gets a thread, whose priority on Linux is its own and is inherited by its children.
 */
#ifndef REHEARSE_BACKGROUND_H
#define REHEARSE_BACKGROUND_H

#include "base/error.h"

/* So much of the file system is left for production. */
#define BACKGROUND_SPARE_BYTES ((uint64_t)200 * 1000 * 1000)

typedef struct Background {
    bool (*work)(void *context, Error *error);
    void *context;
    const char *directory; /* that it writes to */
    size_t jobs;
} Background;

/*
 * Waits for the work.  If the file system fills up meanwhile, the work is sent SIGTERM, and this
 * fails with that cause.  The caller keeps the stopping signals blocked.
 */
bool background_run(Background background, Error *error) MUST_CHECK;

#endif
