/* Taking a stage's directory for one process, and putting a rehearsal's work into it. */
#ifndef STAGE_DIRECTORY_H
#define STAGE_DIRECTORY_H

#include "stage/manifest.h"

/* The rehearsal's scratch directory, from which files move into the stage by a rename. */
#define STAGE_SCRATCH "scratch"

/* Takes the stage for this process, until the descriptor is closed.  -1 on failure. */
int stage_directory_lock(const char *directory, Error *error);

/* The same for a rehearsal.  The directory may be new, empty, or a stage of a known format. */
int stage_directory_claim(const char *directory, Error *error);

/*
 * Moves the databases in "built" into the stage, writes the manifest, and removes every database
 * that it does not list.  Until then an earlier stage is untouched.
 */
bool stage_directory_replace(const char *directory, const char *built, const Manifest *manifest,
                             Error *error) MUST_CHECK;

/* After the rehearsal: removes what it has left unfinished. */
void stage_directory_abandon(const char *directory);

#endif
