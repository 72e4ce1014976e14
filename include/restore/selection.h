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
    bool no_access_methods;
    bool several_jobs; /* by an option, so that pg_restore would have them too */

    /* If not NULL, the dump ids of pg_restore's listing, which alone say what is wanted. */
    const IndexVec *listed;
} Selection;

/*
 * An entry that is not wanted stays, for the order that it implies, but has nothing to run.
 * Returns whether the listing has put the entries in another order.
 */
bool selection_apply(const Selection *selection, Archive *archive);

/* After that: whether a definition is left, and not only data and statistics. */
bool selection_has_schema(const Archive *archive);

/* Adds the queries that --clean runs for a selected entry; perhaps none. */
void selection_list_drops(const Selection *selection, const Archive *archive,
                          const ArchiveEntry *entry, Args *out);

#endif
