/*
 * Whether a table may be truncated before it is loaded, which only the server can say: it may be
 * in use, and others may have written to the table since it was created.  So a batch's SQL is cut
 * at each such table, and goes on in one of two ways after a question.
 */
#ifndef DATA_FREEZE_H
#define DATA_FREEZE_H

#include "archive/archive.h"

typedef struct Freeze {
    const ArchiveEntry *entry;
    Buf rest; /* the batch's SQL from this load to the next freeze */
} Freeze;

/* All zeroes is a batch without freezes. */
typedef struct Freezes {
    VEC(Freeze) all;
    size_t made;
    bool locked;  /* the current freeze's table is */
    bool allowed; /* set by the caller when the question gives a row */
} Freezes;

/* Appends a query that fails if this user may not ask the question. */
void freezes_trial(Buf *sql);

/*
 * Ends "sql" with the question.  Returns the buffer in which the batch's SQL goes on, which is
 * valid until the next call.  The entry's COPY must end with "FROM stdin;".
 */
Buf *freezes_add(Freezes *freezes, const ArchiveEntry *entry, Buf *sql) NEVER_NULL;

/* After a query has ended: appends the next, or returns false if there is none. */
bool freezes_next(Freezes *freezes, Buf *sql);

void freezes_free(Freezes *freezes);

#endif
