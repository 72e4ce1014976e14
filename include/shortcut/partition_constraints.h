/* Moves the constraints of partitions into later entries. */
#ifndef SHORTCUT_PARTITION_CONSTRAINTS_H
#define SHORTCUT_PARTITION_CONSTRAINTS_H

#include "shortcut/edit.h"

void partition_constraints_edit(Edit *edit);

#endif
