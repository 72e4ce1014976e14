/* The means by which a shortcut changes an archive before it is planned. */
#ifndef SHORTCUT_EDIT_H
#define SHORTCUT_EDIT_H

#include "base/major.h"
#include "plan/relations.h"

typedef struct Edit {
    Archive *archive;
    Major major; /* of the new server */
    Relations relations;
    size_t place; /* of the first entry that is not pre-data; the added ones go before it */
    VEC(ArchiveEntry) added;

    /* Of the definition that is being changed. */
    Buf text;
    size_t consumed;
} Edit;

/* Replaces a part of the table's definition.  The parts come in their order, and the end last. */
void edit_replace(Edit *edit, const Relation *table, Span part, const char *text);

/* Appends to the definition, and stores it.  All spans into the old one become invalid. */
void edit_end(Edit *edit, const Relation *table, const char *text);

/* Adds an entry that follows all pre-data ones and alters the tables with these dump ids. */
ArchiveEntry *edit_add_entry(Edit *edit, const char *desc, const char *sql, const uint32_t *tables,
                             size_t count) NEVER_NULL;

#endif
