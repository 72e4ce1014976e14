/* Where a run of "upgrade" takes place: the two clusters, and its private directory. */
#ifndef UPGRADE_SITE_H
#define UPGRADE_SITE_H

#include <time.h>

#include "base/major.h"
#include "upgrade/cluster.h"

typedef struct Site {
    /* Set by the caller.  Paths are absolute; a data directory is NULL if it was not found. */
    Cluster old;
    Cluster new;
    const Major *major;           /* of the new cluster, if it is one that is accelerated */
    const char *socket_directory; /* the caller's choice, or NULL */
    int old_port;
    bool link;
    bool swap;
    bool sync_method_given;

    /* Set by site_open(). */
    time_t started;
    const char *run_directory;
    const char *old_standins;
    const char *new_standins;
    const char *old_socket_directory; /* the old server's own, in a pipeline */
    const char *old_socket_link;      /* where pg_upgrade looks for that server's socket */
    const char *stock_socket_directory;
    Args earlier_tablespace_directories;
    Args earlier_logs;
    int locks[2];
    Arena arena;
} Site;

/*
 * Locks both data directories against another pg_hoist, and makes the private directory.  The
 * locks die with the last process that holds them.  Call site_close() either way.
 */
bool site_open(Site *site, Error *error) MUST_CHECK;
void site_close(Site *site);

/* Appends text in which every temporary path is what stock pg_upgrade would have used. */
void site_hide_paths(const Site *site, Span text, Buf *out);

/* Marks the point after which pg_hoist may not fail the run, for stand-ins and guardian to see. */
bool site_mark_restored(const Site *site, Error *error) MUST_CHECK;
bool site_is_restored(const char *run_directory);

/* Tells the clean-up that the new cluster has passed pg_upgrade's checks, and so has no table. */
void site_mark_accepted(const Site *site);

/* Whether emptying the new data directory would remove more than a cluster and its configuration.
 */
bool site_new_holds_other_files(const Site *site);

void site_remove_socket_link(const Site *site);

/* Adds the directories of the new cluster's major in the old cluster's tablespaces. */
void site_list_tablespace_directories(const Site *site, Args *out);

/* pg_upgrade's directory of logs for this run, in the arena; or NULL if there is none. */
const char *site_log_directory(const Site *site, Arena *arena);

/* Once no child is left: stops the servers, and removes every trace of the private directory. */
bool site_clean_up(const Site *site);

/* A new directory that only this user can enter, with a path short enough for sockets; or NULL. */
const char *site_make_private_directory(Arena *arena, Error *error);

#endif
