/*
 * Copies the catalog files of a running server, and the WAL that makes them consistent.
 *
 * The result is a data directory that looks as if its server had crashed.  Production's files are
 * only opened for reading.  No slot or backup is begun there, and no lock on a table is taken.
 */
#ifndef COPY_SNAPSHOT_H
#define COPY_SNAPSHOT_H

#include "base/sql.h"
#include "cluster/control.h"
#include "copy/wal_filter.h"
#include "server/cluster_query.h"

/* For a row of pg_class: whether its contents belong to the copy.  A temporary one's never do. */
#define SNAPSHOT_HAS_CONTENTS                                                                      \
    "(relkind = 'S' OR coalesce(indrelid, c.oid) < " SQL_FIRST_USER_OID                            \
    " AND coalesce(indrelid, c.oid) <> 'pg_largeobject'::regclass)"

/* Begins a query with the three numbers of each relation that has files.  It takes no lock on any.
 */
#define SNAPSHOT_RELATIONS(more_columns)                                                                            \
    "SELECT coalesce(nullif(reltablespace, 0), dattablespace), CASE WHEN relisshared THEN '0'"                      \
    " ELSE d.oid END, CASE relfilenode WHEN 0 THEN pg_relation_filenode(c.oid) ELSE relfilenode END, " more_columns \
    " FROM pg_class c LEFT JOIN pg_index ON indexrelid = c.oid"                                                     \
    " JOIN pg_database d ON datname = current_database()"                                                           \
    " WHERE relkind IN ('r', 'm', 't', 'i', 'S') AND relpersistence <> 't'"

FileNumber snapshot_file_of(const Rows *relations, size_t row);

typedef struct SnapshotRequest {
    const Cluster *live;  /* its endpoint is complete */
    const Map *left_out;  /* the OIDs of databases that are not wanted */
    bool checkpoint;      /* even if there is little WAL since the last one */
    uint64_t spare_bytes; /* of disk space that the WAL must leave */
} SnapshotRequest;

/*
 * Fills the layout's directory, which must be empty, and sets the layout's catalog version.  "end"
 * is where the recovery must arrive.  A failure may come from a race with production, which a
 * second attempt need not meet.  One that has a hint does not.
 */
bool snapshot_take(SnapshotRequest request, Layout *layout, uint64_t *end, Error *error) MUST_CHECK;

#endif
