/* Writes the entries that turn a staged database into the one of the real dump. */
#ifndef PATCH_PATCH_H
#define PATCH_PATCH_H

#include "patch/drift.h"

/* All zeroes is a patch with nothing to do. */
typedef struct Patch {
    size_t entries; /* that are taken back, replayed or changed, counting each name once */
    Map tables;     /* by OID: those whose files the commands may open */

    /* By OID, and as a list: the relations of which it creates any part. */
    Map redone;
    IndexVec redone_list;
} Patch;

/*
 * Appends to "out", which borrows strings from the real archive, entries for plan_build_serial().
 * False, with a clause appended to "reason", if the result might not equal stock's, or a restore
 * would be quicker.  Call patch_free() either way.
 */
bool patch_write(Patch *patch, const Drift *drift, Archive *out, Buf *reason) MUST_CHECK;
void patch_free(Patch *patch);

#endif
