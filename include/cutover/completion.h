/*
 * What a cutover adds to pg_upgrade's work before any client can connect: logical replication, and
 * the indexes that must be rebuilt.  A cluster that has neither is not started for this.
 */
#ifndef CUTOVER_COMPLETION_H
#define CUTOVER_COMPLETION_H

#include "cutover/cutover_state.h"

/* An OldServerReader, whose context is the cutover. */
bool completion_read_old(void *context, const Endpoint *old, Error *error) MUST_CHECK;

/* Before upgrade_finish().  It changes only catalogs, and so leaves the way back open. */
bool completion_change_catalogs(Cutover *cutover) MUST_CHECK;

/*
 * After upgrade_finish().  Under --link it ends the way back, since the server writes to linked
 * files.  An index that is not rebuilt stays invalid, so trouble is only a failed health check.
 */
bool completion_rebuild_indexes(Cutover *cutover);

#endif
