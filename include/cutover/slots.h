/* The physical slots that keep the new server's WAL until its standbys follow it. */
#ifndef CUTOVER_SLOTS_H
#define CUTOVER_SLOTS_H

#include "cutover/followers.h"

/* For standbys that have no slot of their own. */
#define SLOTS_SHARED "pg_hoist_standbys"

/* Set the first, and the rest to zero. */
typedef struct Slots {
    const Followers *followers;

    bool created;
    Error trouble; /* in creating them */
    Args kept;     /* those that have been created in the new cluster */
} Slots;

/* Creates the old server's slots, and the shared one if needed, unless it has done so before. */
void slots_create(Slots *slots, const Endpoint *new);

/* Drops the shared slot if no standby needs it, and leaves in "kept" only the unused slots. */
void slots_release(Slots *slots, const Endpoint *new);

void slots_free(Slots *slots);

#endif
