/* Putting a staged database's files into the new cluster. */
#ifndef STAGE_INSTALL_H
#define STAGE_INSTALL_H

#include "stage/reuse.h"

/*
 * Takes the files and marks the stage as used, or copies them.  The database must never have been
 * connected to, nor copied through the buffers, so that no buffer holds a page of it.
 */
bool install_database(const Stage *stage, const Reuse *reuse, Error *error) MUST_CHECK;

#endif
