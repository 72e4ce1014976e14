/* Lets the children of one plain-inheritance parent be created in parallel. */
#ifndef SHORTCUT_SIBLINGS_H
#define SHORTCUT_SIBLINGS_H

#include "shortcut/edit.h"

void siblings_edit(Edit *edit);

#endif
