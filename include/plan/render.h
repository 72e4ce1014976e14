/* The SQL that pg_restore sends for an entry and around it.  Each function appends to "out". */
#ifndef PLAN_RENDER_H
#define PLAN_RENDER_H

#include "plan/plan.h"

/*
 * A batch is one query, whose results all arrive at its end.  A mark tells when it reached a step:
 * this column holds the mark, and the next one the time in seconds.  The mark also becomes the
 * backend's application_name for the transaction, where another session can see it at once.
 */
#define RENDER_MARK_COLUMN "pg_hoist_mark"

/* A SELECT without its semicolon, to which more columns may be added.  STEP_NONE marks the end. */
void render_mark(uint32_t step, Buf *out);

/* Whether a step is worth a mark. */
bool render_is_marked(const Step *step);

/* The step of a mark, or NULL. */
const Step *render_find_mark(const Plan *plan, const char *mark);

/* Changes the default tablespace and access method from "previous", which is NULL if unknown. */
void render_settings(const Step *step, const Step *previous, Buf *out);

/* The entry's definition, expanded where it stands for a group of large objects. */
void render_definition(const Archive *archive, const ArchiveEntry *entry, Buf *out);

/* The change of owner that follows the definition, if there is one. */
void render_owner(const ArchiveEntry *entry, Buf *out);

/* The access method of a partitioned table, which follows its change of owner. */
void render_access_method(const ArchiveEntry *entry, Buf *out);

/* The OIDs that a BLOB or BLOB METADATA entry creates.  False if the entry is malformed. */
bool render_large_objects(const ArchiveEntry *entry, IndexVec *oids);

/* Commands on one large object, with its OID changed.  False if they name none, or several. */
bool render_for_large_object(const Script *script, uint32_t oid, Buf *out);

#endif
