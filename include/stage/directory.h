/* Taking a stage's directory for one process, and emptying it for a rehearsal. */
#ifndef STAGE_DIRECTORY_H
#define STAGE_DIRECTORY_H

#include "base/error.h"

/* The rehearsal's scratch directory, from which files move into the stage by a rename. */
#define STAGE_SCRATCH "scratch"

/* Takes the stage for this process, until the descriptor is closed.  -1 on failure. */
int stage_directory_lock(const char *directory, Error *error);

/* The same for a rehearsal.  The directory may be new, empty, or an earlier stage. */
int stage_directory_claim(const char *directory, Error *error);

/* Gives up an earlier stage, once the rehearsal is sure to begin. */
bool stage_directory_clear(const char *directory, Error *error) MUST_CHECK;

/* After the rehearsal: removes what it has left unfinished. */
void stage_directory_abandon(const char *directory);

#endif
