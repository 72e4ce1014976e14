/* These functions append to "out" the entries that bring a staged database's values up to date. */
#ifndef STAGE_REFRESH_H
#define STAGE_REFRESH_H

#include "patch/drift.h"
#include "stage/stage.h"

/*
 * What must come before anything else: the changed file numbers, and for every catalog what
 * pg_upgrade gives it, which is the old cluster's next XID and multixact.  It also removes the
 * large objects, to which the refresh could only add.
 */
void refresh_catalogs(const Stage *stage, const Renumberings *renumberings, Archive *out);

/* Removes the statistics likewise: those of these tables, by OID, or with NULL all. */
void refresh_strip_statistics(const IndexVec *tables, Archive *out);

/* What creates the database and describes it.  The strings are borrowed. */
void refresh_database(const Archive *archive, Archive *out);

/* That too, and all that drift_is_refreshed(), and entries that set every frozen XID. */
void refresh_from_dump(const Archive *archive, Archive *out);

#endif
