/* pg_restore's options, as changes to an archive's entries. */
#ifndef RESTORE_SELECTION_H
#define RESTORE_SELECTION_H

#include "archive/archive.h"

typedef struct Selection {
    bool create;
    bool clean;
    bool if_exists;
    bool schema_only;
    bool data_only;
    unsigned sections; /* bits by ArchiveSection; 0 for all */
    bool no_owner;
    bool no_privileges;
    bool no_comments;
    bool no_tablespaces;
} Selection;

/* An entry that is not wanted stays, for the order that it implies, but has nothing to run. */
void selection_apply(const Selection *selection, Archive *archive);

/* Adds the queries that --clean runs for a selected entry; perhaps none. */
void selection_list_drops(const Selection *selection, const Archive *archive,
                          const ArchiveEntry *entry, Args *out);

#endif
