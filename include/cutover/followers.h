/* The standbys and slots that follow the old server, through a cutover. */
#ifndef CUTOVER_FOLLOWERS_H
#define CUTOVER_FOLLOWERS_H

#include "base/map.h"
#include "cutover/standbys.h"
#include "replication/shutdown_hold.h"
#include "report/report.h"

/* Set the first three, and the rest to zero. */
typedef struct Followers {
    const Cluster *old;
    Report *report;
    const Standbys *tasks;

    bool synchronous; /* commits on the new server wait for a standby */
    uint64_t needed;  /* for so many that must be upgraded first */
    Rows standbys;    /* that were connected just before the stop */
    Rows slots;       /* the physical ones */
    Map ended;        /* the senders that have ended too early or have been told to, by process */
    double next_look;
    double stopped_at; /* when the last checkpoint was seen to be written */
    double patience;   /* for a standby to receive it */

    bool has_last_look;
    Rows last_look; /* the standbys after the last commit, if one is kept */
} Followers;

/*
 * Refuses, before the outage, if commits on the new server would wait for a standby that nothing
 * brings back.  The new cluster's options must be those that it will serve with.
 */
bool followers_check_synchronous(Followers *followers, const Cluster *new, Error *error) MUST_CHECK;

/*
 * Waits until all have what the old server has written, but no longer than the time limit.  A
 * logical slot that is behind, or a prepared transaction, is then a failure; a standby is named.
 */
bool followers_catch_up(Followers *followers, const Endpoint *old, Error *error) MUST_CHECK;

/* If commits will wait for a standby: notes the standbys that have disconnected too early. */
void followers_notice_lost(Followers *followers);

/*
 * Call it often during the old server's shutdown.  It notices lost standbys, and ends the sender
 * of any that does not answer, which would hold up the shutdown.
 */
void followers_watch_shutdown(Followers *followers);

/* Whether a standby is kept.  Only a look during the shutdown shows that it has every commit. */
bool followers_need_hold(const Followers *followers);

/* Once the hold has settled: waits until the kept standbys have flushed all WAL. */
void followers_take_last_look(Followers *followers, ShutdownHold *hold);

/* After the shutdown: fails unless the kept standbys were complete, and no commit followed. */
bool followers_prove_kept(const Followers *followers, const ShutdownHold *hold,
                          Error *error) MUST_CHECK;

/*
 * From then on, while there is a way back: fails if a standby that is kept, or one that commits
 * will wait for, has disconnected or has been left behind.
 */
bool followers_check_essential(const Followers *followers, Error *error) MUST_CHECK;

/* Warns that a standby lacks the last checkpoint.  "kind" says what the name is a name of. */
void followers_warn_left_behind(const Followers *followers, const char *kind, const char *name);

/* Whether some standby has neither followed the new server nor been kept on the old version. */
bool followers_need_kit(const Followers *followers);

/* Whether one of those has no slot of its own. */
bool followers_need_shared_slot(const Followers *followers);

void followers_free(Followers *followers);

#endif
