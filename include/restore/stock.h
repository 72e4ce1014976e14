/* Finds a stock pg_restore that fits an archive, for a hand-over or a listing. */
#ifndef RESTORE_STOCK_H
#define RESTORE_STOCK_H

#include "base/error.h"
#include "base/major.h"

/*
 * The first that is at least as new as the pg_dump that wrote the archive, and has the feature, or
 * else, with a warning, the newest: in PGBINNEW, in PATH, and where Debian's and Red Hat's packages
 * put them.  One that is newer than it must be might send settings that the server lacks.  NULL if
 * there is none.
 */
const char *stock_find_pg_restore(Arena *arena, Major dump_major, Feature feature, Error *error);

#endif
