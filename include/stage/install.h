/* Putting a staged database's files into the new cluster. */
#ifndef STAGE_INSTALL_H
#define STAGE_INSTALL_H

#include "stage/reuse.h"

/*
 * Takes the files and marks the stage as used, or copies them.  The database must never have been
 * connected to, nor copied through the buffers, so that no buffer holds a page of it.
 */
bool install_database(const Stage *stage, const Reuse *reuse, Error *error) MUST_CHECK;

/* Must precede taking any file, or writing to one through a link. */
bool install_mark_used(const Stage *stage, Error *error) MUST_CHECK;

/* Gives the staged files in a database's directory the old cluster's numbers. */
bool install_renumber(const char *directory, const Renumberings *renumberings,
                      Error *error) MUST_CHECK;

/* A cluster that its group may read must have that permission on every file. */
bool install_match_permissions(const char *datadir, const char *directory, Error *error) MUST_CHECK;

#endif
