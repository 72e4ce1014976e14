/* What a database holds before it is restored into, as far as that decides the order of loading. */
#ifndef RESTORE_INVENTORY_H
#define RESTORE_INVENTORY_H

#include "base/map.h"

/* All zeroes is an empty inventory. */
typedef struct Inventory {
    Map objects;  /* as effects_find() takes them */
    bool meddled; /* an event trigger may change the tables that the restore creates */
} Inventory;

/* For a session with an empty search path.  It fails if a catalog may not be read. */
void inventory_render(bool triggers_disabled, Buf *out);

/* Takes a line of that query's output. */
void inventory_add(Inventory *inventory, Span line);

void inventory_free(Inventory *inventory);

#endif
