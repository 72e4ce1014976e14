/* A database's work on the old server: stock pg_dump into its archive, and the survey. */
#ifndef ENGINE_DUMP_H
#define ENGINE_DUMP_H

#include "engine/engine.h"

/* Remembers the request.  Nothing runs before dump_start(). */
void dump_prepare(Database *database, const DumpRequest *request);

/* Ends with the engine's "dumped" or "failed". */
void dump_start(Database *database);

/*
 * Starts work that pg_upgrade has not asked for yet.  Until dump_confirm() it neither ends nor
 * fails, so that pg_upgrade's checks get to explain whatever is wrong.
 */
void dump_start_early(Database *database, const DumpRequest *guess);

/* If that work has failed, or was for another server or request, it is done again. */
void dump_confirm(Database *database, const DumpRequest *request, bool same_server);

/*
 * The dump of an unchanged database is put off, and the old server is kept for it.  One of these
 * settles that: the first runs it after all, and the second ends without it.
 */
void dump_after_all(Database *database);
void dump_forgo(Database *database);

#endif
