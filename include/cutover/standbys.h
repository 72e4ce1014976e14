/* Upgrades the streaming standbys through the operator's command, as a part of a cutover. */
#ifndef CUTOVER_STANDBYS_H
#define CUTOVER_STANDBYS_H

#include "cutover/feed.h"
#include "cutover/health.h"
#include "kit/pack.h"
#include "service/service.h"

typedef enum StandbyRole {
    STANDBY_IS_UPGRADED, /* by the standby command */
    STANDBY_IS_KEPT,
    STANDBY_IS_LEFT,     /* to the operator, for want of a standby command */
    STANDBY_IS_RECEIVER, /* it replays nothing, like pg_receivewal */
} StandbyRole;

typedef struct StandbyTask {
    const char *name;    /* its application_name */
    const char *address; /* empty for a Unix-domain socket */
    const char *label;   /* both, for messages */
    const char *slot;    /* or empty */
    StandbyRole role;
    bool synchronous; /* synchronous_standby_names has it */

    const char *output;
    Feed feed;
    double last_progress;
    bool follows; /* the new server */
    Error failure;
} StandbyTask;

/* Set the first three, and the rest to zero. */
typedef struct Standbys {
    Service *service;
    const Pack *kit;
    bool verbose;

    VEC(StandbyTask) tasks;
    bool started;
    Arena arena;
} Standbys;

/* Asks the old server which standbys it has.  Refuses a name in "kept" that none of them has. */
bool standbys_find(Standbys *standbys, const Args *kept, Error *error) MUST_CHECK;

/* Whether that one can be expected to confirm commits of the new server. */
bool standbys_will_confirm(const Standbys *standbys, const StandbyTask *task);

/*
 * Whether so many synchronous standbys will follow the new server, whose synchronous_standby_names
 * is "names".  If not, it sets the error.
 */
bool standbys_suffice(const Standbys *standbys, const char *names, uint64_t needed,
                      Error *error) MUST_CHECK;

/* The labels of those with that role as a list, in the arena; or NULL. */
const char *standbys_list(const Standbys *standbys, StandbyRole role, Arena *arena);

/*
 * Before the outage: starts the commands, unless they run, and waits until they have taken the
 * kit's parts so far.  After the part of a check, it waits for their end.
 */
bool standbys_send_ahead(Standbys *standbys, Error *error) MUST_CHECK;

/* Just before the old server is stopped: fails if a command has ended meanwhile. */
bool standbys_check_waiting(Standbys *standbys, Error *error) MUST_CHECK;

/* After the upgrade: notes the commands that have ended, or for which there is no kit. */
void standbys_notice_failures(Standbys *standbys);

/*
 * The rest is for a new server that runs, and whose slots exist.  In the outage, no wait is longer
 * than the time limit, counted from a standby's last progress.
 */

/* Sends the last part to the synchronous standbys. */
void standbys_send_to_synchronous(Standbys *standbys);

/* Waits until so many of them follow, or no longer can. */
void standbys_await_synchronous(Standbys *standbys, uint64_t needed);

/* Sends it to the others, waits for all, and records a health check.  A signal ends the wait. */
void standbys_finish(Standbys *standbys, Health *health);

/* Ends the input of the commands that still run, which leaves their standbys as they are. */
void standbys_close(Standbys *standbys);

#endif
