/* Brings a standby's own data files into the data directory that a kit has made. */
#ifndef STANDBY_TAKEOVER_H
#define STANDBY_TAKEOVER_H

#include "kit/reader.h"
#include "switch/mirror.h"

/* Set the first four, and the rest to zero. */
typedef struct Takeover {
    const KitReader *kit;
    const char *old_datadir;
    const char *datadir;
    Transfer transfer; /* by links or by copies */

    VEC(Mirror) mirrors; /* one for each of the kit's databases */
    Arena arena;
} Takeover;

/*
 * Call it after each part of the kit, or else only after the last.  Before that one the standby may
 * be running, and only links may be made.  The old files are not changed.
 */
bool takeover_update(Takeover *takeover, Error *error) MUST_CHECK;

void takeover_free(Takeover *takeover);

#endif
