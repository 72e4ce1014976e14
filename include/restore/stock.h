/* Finds a stock pg_restore that fits an archive, for a hand-over or a listing. */
#ifndef RESTORE_STOCK_H
#define RESTORE_STOCK_H

#include "base/error.h"
#include "base/major.h"

typedef struct StockNeeds {
    Major dump_major; /* of the pg_dump that wrote the archive */
    Feature feature;
    bool listing;
} StockNeeds;

typedef struct Stock {
    const char *program;
    bool can_list;
} Stock;

/*
 * The first that meets the needs: in PGBINNEW, in PATH, and where Debian's and Red Hat's packages
 * put them.  One that is newer than it must be might send settings that the server lacks.  Failing
 * that the newest, but never one without the feature: it could take an option for the abbreviation
 * of another.
 */
bool stock_find_pg_restore(Stock *stock, Arena *arena, StockNeeds needs, Error *error) MUST_CHECK;

#endif
