/*
 * A private cluster that has a running server's catalogs and sequences, and none of its rows.
 * pg_upgrade can upgrade it, since that reads no table.  docs/internals/copy.md describes it.
 */
#ifndef COPY_CATALOG_COPY_H
#define COPY_CATALOG_COPY_H

#include "base/map.h"
#include "cluster/relation_count.h"
#include "server/private_server.h"

typedef struct CatalogCopy {
    /* Set by the caller, with the rest zero. */
    const Cluster *live;           /* a primary or a hot standby; its endpoint is complete */
    const char *directory;         /* which must not exist */
    const char *private_directory; /* for the socket; a guardian must know of it */
    Map left_out;                  /* the OIDs of databases that are not wanted; never template1 */
    uint64_t spare_bytes;          /* of disk space that the WAL must leave */

    /* Set by catalog_copy_make(). */
    Cluster cluster;
    PrivateServer server; /* which is left running */
    Rows databases;       /* the OID and the name of each that takes connections */
    Arena arena;
} CatalogCopy;

/* An estimate of the disk that it takes, and of what pg_upgrade copies of it.  The counts are the
 * live cluster's. */
uint64_t catalog_copy_size(const CatalogCopy *copy, const RelationCounts *counts);

/* It tries again if production gets in the way.  Call catalog_copy_free() either way. */
bool catalog_copy_make(CatalogCopy *copy, Error *error) MUST_CHECK;

/* Stops the server.  The files are the caller's to remove. */
void catalog_copy_free(CatalogCopy *copy);

#endif
