/* A database's work on the new server: create it, replay its archive, and see to the aftercare. */
#ifndef UPGRADE_RESTORE_H
#define UPGRADE_RESTORE_H

#include "upgrade/engine.h"

/*
 * Restores the database as the call would, once it is archived.  The call, which is copied, may
 * be pg_upgrade's for another database: its calls differ only in ways that follow from the name.
 * Ends with the engine's "restored" or "failed".
 */
void restore_start(Database *database, const Call *call);

/*
 * Starts every other database's restore.  Nothing may be connected to template1 while it is
 * dropped, and the others are created from a connection to it, so it must be restored already.
 */
void restore_start_others(const Database *template1, const Call *call);

/* For the engine.  Both accept a database without a restore. */
void restore_interrupt(Database *database);
void restore_free(Database *database);

#endif
