/*
 * Whether a table may be truncated before it is loaded, which only the server can say: it may be
 * in use, and others may have written to the table since it was created.  So a batch's SQL is cut
 * at each such table, and goes on in one of two ways after a question.
 */
#ifndef RESTORE_CHOICE_H
#define RESTORE_CHOICE_H

#include "archive/archive.h"

typedef struct Choice {
    const ArchiveEntry *entry;
    Buf rest; /* the batch's SQL from this load to the next choice */
} Choice;

/* All zeroes is a batch without choices. */
typedef struct Choices {
    VEC(Choice) all;
    size_t made;
    bool locked;  /* the current choice's table is */
    bool allowed; /* set by the caller when the question gives a row */
} Choices;

/* Appends a query that fails if this user may not ask the question. */
void choices_trial(Buf *sql);

/*
 * Ends "sql" with the question.  Returns the buffer in which the batch's SQL goes on, which is
 * valid until the next call.  The entry's COPY must end with "FROM stdin;".
 */
Buf *choices_add(Choices *choices, const ArchiveEntry *entry, Buf *sql) NEVER_NULL;

/* After a query has ended: appends the next, or returns false if there is none. */
bool choices_next(Choices *choices, Buf *sql);

void choices_free(Choices *choices);

#endif
