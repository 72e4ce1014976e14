/* A database's work on the old server: stock pg_dump into its archive, and the survey. */
#ifndef UPGRADE_DUMP_H
#define UPGRADE_DUMP_H

#include "upgrade/engine.h"

/* Remembers the call, which is copied.  Nothing runs before dump_start(). */
void dump_prepare(Database *database, const Call *call);

/* Ends with the engine's "dumped" or "failed". */
void dump_start(Database *database);

/* For the engine.  Both accept a database without a dump. */
void dump_interrupt(Database *database);
void dump_free(Database *database);

#endif
