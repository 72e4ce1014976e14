/*
 * A cluster that Debian's postgresql-common manages, and the one of the same name that follows it.
 *
 * Only root can tell systemd to start a cluster, and nothing else of pg_hoist may run as root.  So
 * a helper process keeps the caller's privileges, and runs nothing but a few fixed commands.
 */
#ifndef SERVICE_DEBIAN_H
#define SERVICE_DEBIAN_H

#include "service/debian_helper.h"

typedef struct DebianCluster {
    const char *version;
    const char *bindir;
    const char *directory; /* of its configuration */
    const char *datadir;
} DebianCluster;

/* All zeroes is a closed one. */
typedef struct Debian {
    const char *name;
    DebianCluster old;
    DebianCluster new;
    bool waiting; /* this run has prepared the new cluster, or has gone back from it */

    DebianHelper helper;
    Arena arena;
} Debian;

/* What a command line says.  The last two may be NULL. */
typedef struct DebianRequest {
    const char *cluster;   /* such as "15/main" */
    bool prefers_existing; /* a later cluster of that name, over the newest installed major */
    const char *new_bindir;
    const char *new_datadir;
} DebianRequest;

/* Finds both clusters, and turns root into their owner.  Call debian_close() either way. */
bool debian_open(Debian *debian, DebianRequest request, Error *error) MUST_CHECK;

/*
 * Gives the new cluster its configuration directory, unless it has one.  The data directory is left
 * empty.  The new cluster must be unused, since it is no longer started at boot.
 */
bool debian_register(Debian *debian, Error *error) MUST_CHECK;

/* "tick" is called while that takes. */
bool debian_stop_old(Debian *debian, CaptureTick tick, Error *error) MUST_CHECK;

/* Returns as soon as the server takes connections, which pg_ctlcluster is slow to notice. */
bool debian_start(Debian *debian, const DebianCluster *cluster, Error *error) MUST_CHECK;

/* Gives the new cluster the old one's start.conf, or undoes that.  Both may be repeated. */
bool debian_hand_over(Debian *debian, Error *error) MUST_CHECK;
bool debian_hand_back(Debian *debian, Error *error) MUST_CHECK;

/* Once the new server has run: moves the old cluster to a free port, and tells systemd. */
bool debian_conclude(Debian *debian, Error *error) MUST_CHECK;

/* Whether systemd runs this machine's clusters, and could not be told to run the new one. */
bool debian_bypasses_systemd(const Debian *debian);

/* A new cluster that has not taken over is left on a free port. */
void debian_close(Debian *debian);

#endif
