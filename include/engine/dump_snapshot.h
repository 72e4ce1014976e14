/*
 * Finds the digest that belongs to a dump of a live server.
 *
 * pg_dump lists the objects of its snapshot, but deparses them from the latest catalogs.  So the
 * digest is taken in that same snapshot, and counts only if none of its rows has been written
 * since, not even by a change that was taken back.  This needs one connection beside pg_dump's.
 */
#ifndef ENGINE_DUMP_SNAPSHOT_H
#define ENGINE_DUMP_SNAPSHOT_H

#include "engine/engine.h"

/* All zeroes is a closed one. */
typedef struct DumpSnapshot {
    Database *database;
    void (*done)(struct DumpSnapshot *snapshot);
    Connection *connection;
    bool connected;
    Args rows;
} DumpSnapshot;

/* Each calls "done" once, unless the snapshot is closed first.  A failure only costs the digest. */

void dump_snapshot_open(DumpSnapshot *snapshot, Database *database,
                        void (*done)(DumpSnapshot *snapshot));

/* For pg_dump's --snapshot; NULL if none could be taken, and then it is closed. */
const char *dump_snapshot_name(const DumpSnapshot *snapshot);

/* After the dump: sets the database's digest if it counts, and closes. */
void dump_snapshot_finish(DumpSnapshot *snapshot, void (*done)(DumpSnapshot *snapshot));

void dump_snapshot_close(DumpSnapshot *snapshot);

#endif
