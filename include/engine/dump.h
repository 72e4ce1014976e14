/* A database's work on the old server: stock pg_dump into its archive, and the survey. */
#ifndef ENGINE_DUMP_H
#define ENGINE_DUMP_H

#include "engine/engine.h"

/* Remembers the request.  Nothing runs before dump_start(). */
void dump_prepare(Database *database, const DumpRequest *request);

/* Ends with the engine's "dumped" or "failed". */
void dump_start(Database *database);

#endif
