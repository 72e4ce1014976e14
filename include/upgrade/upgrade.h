/* The accelerated upgrade of a stopped cluster.  Its steps are called in this order. */
#ifndef UPGRADE_UPGRADE_H
#define UPGRADE_UPGRADE_H

#include "kit/pack.h"
#include "upgrade/coordinator.h"
#include "upgrade/switch.h"

/* Set the first five, and the rest to zero.  The record must have been prepared. */
typedef struct Upgrade {
    const UpgradeOptions *options;
    Report *report;
    Record record;
    const RehearsalHooks *rehearsal; /* or NULL */
    Switch *to_stage;                /* an open one, which is tried first; or NULL */

    Pack kit;
    Buf files; /* that have been transferred, for the kit */
} Upgrade;

/*
 * While the old server runs: adds a part to the standby kit, with all that is known so far.  That
 * is little unless the switch has worked ahead.
 */
bool upgrade_pack_ahead(Upgrade *upgrade, Error *error) MUST_CHECK;

/* Notes what a standby kit needs.  It must come before anything starts the old cluster. */
bool upgrade_begin(Upgrade *upgrade, Error *error) MUST_CHECK;

/*
 * Switches to the stage, or else runs pg_upgrade with the stand-ins.
 *
 * Once every database is verified, pg_upgrade disables the old
 * cluster, and no trouble of pg_hoist's own fails the run any more.  A signal that comes too late
 * to stop pg_upgrade stays pending.
 */
RunResult upgrade_run(Upgrade *upgrade, OldServerReader reader, Error *error);

/*
 * Some supervisors start the old server although pg_hoist holds its lock file.  If one has, this
 * fails.  Except after --swap, it then disables the new cluster and enables the old one, and
 * upgrade_run() ends with this check.
 */
bool upgrade_check_old_stayed_down(const UpgradeOptions *options, Error *error) MUST_CHECK;

/* After a success: records the end, and writes the standby kit.  Trouble is only a warning. */
void upgrade_finish(Upgrade *upgrade);

void upgrade_free(Upgrade *upgrade);

#endif
