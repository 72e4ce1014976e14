/* Writes the entries that turn a staged database into the one of the real dump. */
#ifndef STAGE_MEND_H
#define STAGE_MEND_H

#include "stage/drift.h"

/* All zeroes is a mend with nothing to do. */
typedef struct Mend {
    size_t entries; /* that are taken back, replayed or changed, counting each name once */
    Map tables;     /* by OID: those whose files the commands may open */
} Mend;

/*
 * Appends to "out", which borrows strings from the real archive, entries for plan_build_serial().
 * False, with a clause appended to "reason", if the result might not equal stock's, or a restore
 * would be quicker.  Call mend_free() either way.
 */
bool mend_write(Mend *mend, const Drift *drift, Archive *out, Buf *reason) MUST_CHECK;
void mend_free(Mend *mend);

#endif
