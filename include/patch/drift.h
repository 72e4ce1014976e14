/* Compares a database's real dump with its staged one. */
#ifndef PATCH_DRIFT_H
#define PATCH_DRIFT_H

#include "archive/archive.h"

/* A relation whose file number changed, by TRUNCATE, VACUUM FULL, CLUSTER or REINDEX. */
typedef struct Renumbering {
    uint32_t relation;
    uint32_t staged;
    uint32_t real;
} Renumbering;

/* The caller frees "items". */
typedef VEC(Renumbering) Renumberings;

enum DriftChange {
    DRIFT_DEFINITION = 1 << 0,
    DRIFT_OWNER = 1 << 1,
};

/* What ordinary traffic changes counts as no change. */
typedef struct Drift {
    const Archive *staged;
    const Archive *real;

    /* By position: that of the entry in the other archive, or ARCHIVE_NO_ENTRY. */
    uint32_t *real_of;
    uint32_t *staged_of;

    uint8_t *changes;          /* by position in the real archive */
    Renumberings renumberings; /* of the relations whose definition is the same */
    size_t changed;            /* entries that were added, dropped or changed */
    Buf first;                 /* a clause that names the first of them */
} Drift;

/*
 * Entries are matched by kind and name, never by dump id or position: one temporary table shifts
 * the ids.  The archives are borrowed.
 */
void drift_find(Drift *drift, const Archive *staged, const Archive *real);
void drift_free(Drift *drift);

/* Whether the entry is never compared, and always run from the real dump. */
bool drift_is_refreshed(const ArchiveEntry *entry);

#endif
