/* Has pg_restore list the entries that its options select, so that they mean exactly its own. */
#ifndef RESTORE_LISTING_H
#define RESTORE_LISTING_H

#include "restore/input.h"

/*
 * Adds the dump ids in the order to restore them.  pg_restore prints its own complaints.  It uses
 * up a list or a filter that comes through a pipe, so no hand-over may follow.
 */
bool listing_run(const char *program, const Args *options, const Input *input, IndexVec *ids,
                 Error *error) MUST_CHECK;

#endif
