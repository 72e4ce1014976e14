/*
 * Which entries a patch must take back and which it must replay: those that differ, and all that
 * cannot stay as they are once those are redone.  docs/internals/stage.md gives the rules.
 */
#ifndef PATCH_REWORK_H
#define PATCH_REWORK_H

#include "patch/drift.h"
#include "patch/schema_map.h"

typedef struct Rework {
    const Drift *drift;
    SchemaMap staged;
    SchemaMap real;

    /* By position. */
    bool *removed;  /* in the staged archive */
    bool *replayed; /* in the real one */
} Rework;

/*
 * False, with a clause appended to "reason", if some staged entry cannot be taken back.  The drift
 * is borrowed.  Call rework_free() either way.
 */
bool rework_find(Rework *rework, const Drift *drift, Buf *reason) MUST_CHECK;
void rework_free(Rework *rework);

/* For an entry of the staged archive, and for one of the real archive. */
bool rework_removes(const Rework *rework, const ArchiveEntry *entry);
bool rework_replays(const Rework *rework, const ArchiveEntry *entry);

#endif
