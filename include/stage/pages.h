/* Makes a staged relation's pages independent of the cluster in which they were written. */
#ifndef STAGE_PAGES_H
#define STAGE_PAGES_H

#include "base/error.h"

/*
 * Gives every page of the file an LSN below any cluster's redo pointer, and forgets the XID that
 * it hints for pruning.  Checksums must be computed again afterwards.
 *
 * A page of a main fork that has no special space is a table's.  There it also checks that no row
 * depends on the scratch cluster's transactions: each is marked frozen and has no xmax, and none is
 * dead.  Freezing keeps the raw xmin, so the mark is what counts.
 */
bool pages_detach(const char *path, size_t page_size, bool is_main_fork, Error *error) MUST_CHECK;

#endif
