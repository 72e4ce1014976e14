/* Where an upgrade stands, going by the files alone.  Nothing is started or changed. */
#ifndef STATE_SITUATION_H
#define STATE_SITUATION_H

#include "server/cluster_query.h"
#include "state/record.h"

typedef enum OldState {
    OLD_IS_RUNNING,
    OLD_IS_STOPPED,
    OLD_IS_DISABLED, /* it shares its files with an upgraded cluster, or has lost them to one */
    OLD_IS_ABSENT,
} OldState;

typedef enum NewState {
    NEW_IS_ABSENT,
    NEW_IS_UNUSED,

    /* Of these three it is proved that they have never run. */
    NEW_IS_UNFINISHED,
    NEW_IS_READY,
    NEW_IS_ABANDONED, /* by a rollback that did not end */

    NEW_HAS_RUN,
    NEW_IS_UNKNOWN,
} NewState;

/* Why a server that runs takes no clients. */
typedef enum Hindrance {
    HINDRANCE_NONE,
    HINDRANCE_STARTING,
    HINDRANCE_STOPPING,
    HINDRANCE_UPGRADE_MODE,
} Hindrance;

typedef struct Situation {
    const Cluster *old;
    const Cluster *new;
    Record record;
    OldState old_state;
    NewState new_state;
    bool new_running;
    Hindrance old_hindrance; /* only with OLD_IS_RUNNING */
    Hindrance new_hindrance; /* only with "new_running" */
    bool record_unreadable;
    bool old_is_standby;
    bool old_is_wrong; /* the record is of another old cluster */
    bool old_has_run;  /* since its data was copied or linked */
    const char *doubt; /* why the new state is unknown, as a sentence */
    Arena arena;
} Situation;

void situation_read(Situation *situation, const Cluster *old, const Cluster *new);

/* The two parts of a situation that need no record. */
OldState situation_of_old(const Cluster *old);
bool situation_is_unused(const Cluster *new); /* shut down, and as initdb made it */

/* Which has the latest commits: "old", "new", "neither" or "unknown". */
const char *situation_live(const Situation *situation);

/* Why a rollback would not be safe, as a sentence; or NULL. */
const char *situation_obstacle(Situation *situation);

/* Whether the new cluster is this upgrade's work, and has never run. */
bool situation_is_unstarted(const Situation *situation);

void situation_free(Situation *situation);

#endif
