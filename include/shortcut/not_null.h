/*
 * Keeps pg_constraint small while partitions are attached.
 *
 * Every ATTACH PARTITION scans all of pg_constraint, in which 18 has a row for each NOT NULL
 * column.  So partition trees are created without those, and get the rows after the last attach.
 */
#ifndef SHORTCUT_NOT_NULL_H
#define SHORTCUT_NOT_NULL_H

#include "archive/archive.h"
#include "base/major.h"

/* Edits the definitions of an upgrade's archive, and adds entries.  It must precede the plan. */
void not_null_defer(Archive *archive, Major major);

#endif
