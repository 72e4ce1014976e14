/*
 * The scratch cluster of a rehearsal.  Nothing that it does may reach outside its directory:
 * its server always runs in upgrade mode, without TCP, archiving or subscription workers, and
 * every tablespace is mapped into the directory.
 */
#ifndef REHEARSE_SCRATCH_H
#define REHEARSE_SCRATCH_H

#include "rehearse/live.h"

typedef struct Scratch {
    /* Set by the caller. */
    const char *directory;
    const char *datadir;
    const char *socket_directory;
    const char *bindir;
    Major major;
    const char *options; /* the caller's -O, as shell text */
    const Live *live;
    const Watcher *watcher;
    bool configured; /* it is to get the live server's configuration */

    /* Set by scratch_create(). */
    Cluster cluster; /* while its server is down */
    Endpoint endpoint;
    const char *server_options;
    Arena arena;
} Scratch;

/* initdb, with the live cluster's settings. */
bool scratch_create(Scratch *scratch, Error *error) MUST_CHECK;

/* Stock pg_upgrade's own checks of the live cluster, while the scratch one is still empty. */
bool scratch_run_checks(Scratch *scratch, const char *old_bindir, const char *old_directory,
                        size_t jobs, Error *error) MUST_CHECK;

bool scratch_start(Scratch *scratch, uint64_t locks, Error *error) MUST_CHECK;
bool scratch_stop(Scratch *scratch, Error *error) MUST_CHECK;

/* After the stop: syncs in the way that an upgrade would here. */
bool scratch_sync(Scratch *scratch, Error *error) MUST_CHECK;

/*
 * The live cluster's roles, without their passwords, and its tablespaces under their own OIDs.
 * "lenient" goes on after errors, which are known already.
 */
bool scratch_restore_globals(Scratch *scratch, bool lenient, Error *error) MUST_CHECK;

#endif
