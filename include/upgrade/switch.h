/*
 * Makes the stage the new cluster, without running pg_upgrade.  That has run on a copy of the same
 * catalogs, which is what the switch proves first.  docs/internals/switch.md describes the steps.
 */
#ifndef UPGRADE_SWITCH_H
#define UPGRADE_SWITCH_H

#include "io/guardian.h"
#include "proof/proof.h"
#include "replication/replication_state.h"
#include "state/record.h"
#include "switch/assembly.h"
#include "upgrade/coordinator.h"

typedef struct Switch {
    /* Set by the caller, with the rest zero.  It must not be moved afterwards. */
    const UpgradeOptions *options;
    Report *report;
    Record *record;

    /* A cutover sets these, at any time before switch_run(). */
    const ReplicationState *completion; /* also run in the new cluster, once the reader has been */
    bool asks_old;   /* the reader is called even if there is no logical replication */
    bool recent;     /* the stage has just been brought up to date */
    bool old_synced; /* the old server syncs its files when it stops */

    /* For the caller to read. */
    Error obstacle; /* why pg_upgrade must run instead */
    Proof proof;
    bool intact;      /* the stage has passed its checksums */
    uint32_t changed; /* after SWITCH_DECLINED: the proof's */

    Stage stage;
    Assembly assembly;
    const char *new_control; /* as it was when the new cluster was examined */
    const char *private_directory;
    Guardian guardian;
    Arena arena;
} Switch;

/* Forks the guardian, for which the record must have been prepared.  Call switch_close() either
 * way. */
bool switch_open(Switch *plan, Error *error) MUST_CHECK;

/*
 * Takes the stage, and sees whether it fits both clusters.  If not, it sets the obstacle.  It may
 * be repeated after switch_release().  Nothing may start the new cluster afterwards.
 */
bool switch_examine(Switch *plan);

/* If that has succeeded, and while the old server serves: does all that can be done ahead, or sets
 * the obstacle.
 */
void switch_work_ahead(Switch *plan);

/* Lets go of the stage, for a rehearsal or for pg_upgrade.  The obstacle stays. */
void switch_release(Switch *plan);

typedef enum SwitchResult {
    SWITCH_DONE,     /* the record is at RECORD_UPGRADED */
    SWITCH_DECLINED, /* the obstacle is set, and both clusters are fit for pg_upgrade */
    SWITCH_FAILED,   /* the error is set, and the old cluster has all its files */
} SwitchResult;

/* The old server must be stopped.  "files" gets those for a standby kit, if one is wanted. */
SwitchResult switch_run(Switch *plan, OldServerReader reader, Buf *files, Error *error);

/* Removes the links that were made ahead, which takes about as long as making them. */
void switch_close(Switch *plan);

#endif
