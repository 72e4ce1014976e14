/* Compares a database's real dump with its staged one, to prove the stage current. */
#ifndef STAGE_DRIFT_H
#define STAGE_DRIFT_H

#include "archive/archive.h"
#include "base/major.h"

/* A relation whose file number changed, by TRUNCATE, VACUUM FULL, CLUSTER or REINDEX. */
typedef struct Renumbering {
    uint32_t relation;
    uint32_t staged;
    uint32_t real;
} Renumbering;

/* The caller frees "items". */
typedef VEC(Renumbering) Renumberings;

/*
 * Whether the two differ only in what ordinary traffic changes.  If not, appends to "reason" a
 * clause that names the first object that differs.  Entries are matched by kind and name, never
 * by dump id or position: one temporary table shifts the ids.
 */
bool drift_is_harmless(const Archive *staged, const Archive *real, Renumberings *renumberings,
                       Buf *reason) MUST_CHECK;

/* Whether the entry is never compared, and always run from the real dump. */
bool drift_is_refreshed(const ArchiveEntry *entry);

/* The first entry of a kind in the one ordinary schema that pg_upgrade leaves out; or NULL. */
const ArchiveEntry *drift_find_untransferred(const Archive *archive, const char *desc);

/* Why a database like this can never be adopted, as a clause; or NULL. */
const char *drift_obstacle(const Archive *archive, Major major);

#endif
