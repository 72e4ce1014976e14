/*
 * What traffic changes in a database, read without pg_dump: frozen XIDs, file numbers, the values
 * of sequences, large objects and the connection limit.  Statistics come with the survey.
 */
#ifndef STAGE_VALUES_H
#define STAGE_VALUES_H

#include "base/major.h"
#include "patch/drift.h"

typedef struct ValuesScope {
    Major old_major; /* one with a digest */
    Major new_major;
    bool sequences; /* --swap moves their files, and sets no value */
} ValuesScope;

/* Appends statements that COPY the values, and need session_plain().  The server must be idle. */
void values_query(const ValuesScope *scope, Buf *out);

/* Whether those rows, each with its line end, hold all that a dump would. */
bool values_are_complete(Span rows);

/* Appends the same for the scratch server's file numbers and sequences, which a stage keeps. */
void values_query_staged(Buf *out);

/* Adds the file numbers that differ, and appends to "out" entries that set all other values. */
void values_apply(Span staged, Span real, Renumberings *renumberings, Archive *out);

/* Whether the rows were read in the encoding in which this archive is replayed. */
bool values_fit_encoding(Span rows, const Archive *archive);

/* Whether a relation would get a file number that another one keeps until the patch drops it. */
bool values_collide(Span staged, const Renumberings *renumberings);

#endif
