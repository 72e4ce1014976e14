/* The files that pg_upgrade replaces with the old cluster's, so that a stage needs none. */
#ifndef STAGE_TRANSFERRED_H
#define STAGE_TRANSFERRED_H

#include "io/query.h"

/* Adds their paths, relative to the data directory, for one restored database. */
bool transferred_list(const Endpoint *endpoint, const char *database, Args *files,
                      Error *error) MUST_CHECK;

/* Removes them from a stopped cluster. */
bool transferred_remove(const char *datadir, const Args *files, Error *error) MUST_CHECK;

#endif
