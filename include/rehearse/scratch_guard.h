/* A scratch directory, which is removed and whose servers are stopped however pg_hoist ends. */
#ifndef REHEARSE_SCRATCH_GUARD_H
#define REHEARSE_SCRATCH_GUARD_H

#include "io/guardian.h"
#include "upgrade/upgrade_options.h"

typedef struct ScratchGuard {
    const char *stage;
    const char *directory;
    const char *datadir;
    const char *socket_directory;
    const char *copy_socket_directory;
    Guardian guardian;
    time_t started;
    int lock;
    unsigned mask;
    Arena arena;
} ScratchGuard;

/* It is made inside the stage, unless that is NULL.  Call scratch_guard_close() either way. */
bool scratch_guard_open(ScratchGuard *guard, const char *stage, Error *error) MUST_CHECK;

/* The work has succeeded unless the error is set.  A pending signal then counts as its cause. */
RunResult scratch_guard_close(ScratchGuard *guard, Error *error);

#endif
