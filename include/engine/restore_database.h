/* A database's work on the new server: create it, replay its archive, and finish it. */
#ifndef ENGINE_RESTORE_DATABASE_H
#define ENGINE_RESTORE_DATABASE_H

#include "engine/engine.h"

/*
 * Restores the database once it is archived.  The request is copied.  Ends with the engine's
 * "restored" or "failed".
 */
void restore_database_start(Database *database, const RestoreRequest *request);

/*
 * The same for all of the engine's databases.  Nothing may be connected to template1 while it is
 * dropped, and the others are created from a connection to it, so they wait for it.
 */
void restore_database_start_all(Engine *engine, const RestoreRequest *request);

#endif
