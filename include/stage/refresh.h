/* Turns a real dump into the work that brings an adopted database up to date with it. */
#ifndef STAGE_REFRESH_H
#define STAGE_REFRESH_H

#include "stage/drift.h"

typedef struct Refresh {
    const Renumberings *renumberings;
    const char *shared_dependencies; /* SQL that inserts the database's rows of pg_shdepend */

    /* What pg_upgrade gives every catalog: the old cluster's next XID and multixact. */
    uint32_t frozen_xid;
    uint32_t oldest_multixact;
} Refresh;

/*
 * Leaves in the archive what creates the database, what drift_is_refreshed(), and entries that
 * set every frozen XID and changed file number.  The ordinary planner then runs it.
 */
void refresh_reduce(Archive *archive, const Refresh *refresh);

#endif
