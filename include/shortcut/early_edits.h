/*
 * Some shortcuts move work from one entry to a later one, so they must edit the archive before it
 * is planned.
 */
#ifndef SHORTCUT_EARLY_EDITS_H
#define SHORTCUT_EARLY_EDITS_H

#include "archive/archive.h"
#include "base/major.h"

/* Applies them all to the archive of an upgrade. */
void early_edits_apply(Archive *archive, Major major);

#endif
