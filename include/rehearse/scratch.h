/*
 * The scratch cluster, into which a rehearsal upgrades.  Nothing that it does may reach outside its
 * directory: its server runs without TCP, archiving or subscription workers, and it gets its
 * tablespaces from the copy, where they all lie in private directories.
 */
#ifndef REHEARSE_SCRATCH_H
#define REHEARSE_SCRATCH_H

#include "io/process.h"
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

    /* Set by scratch_create(). */
    Cluster cluster;
    const char *server_options; /* for every start of its server; they include the caller's */
    Arena arena;
} Scratch;

/* initdb, with the live cluster's settings. */
bool scratch_create(Scratch *scratch, Error *error) MUST_CHECK;

/* Runs a program of the new bin directory.  The words end with NULL, and "server" may be NULL. */
bool scratch_run(Scratch *scratch, const Endpoint *server, const char *const *words,
                 Error *error) MUST_CHECK;

/* Syncs the stopped cluster in the way that an upgrade would here. */
bool scratch_sync(Scratch *scratch, Error *error) MUST_CHECK;

/*
 * Once it has production's configuration: gives it initdb's values of all that takes memory or
 * disk. Production's background workers get no slot.
 */
bool scratch_limit_sizes(Scratch *scratch, Error *error) MUST_CHECK;

#endif
