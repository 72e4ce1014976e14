/* Whether a staged database can stand in for an old one, and what must then be done to it. */
#ifndef STAGE_ADOPTION_H
#define STAGE_ADOPTION_H

#include "stage/mend.h"
#include "stage/stage.h"

/* All zeroes is an empty one. */
typedef struct Adoption {
    uint32_t oid;
    Renumberings renumberings;
    Mend mend;
    Buf first_change; /* a clause, if there is anything to mend */
    Buf database_row; /* STAGE_DATABASE; empty if CREATE DATABASE must make it */

    /* To be replayed in this order once the files are installed.  The second creates the database.
     */
    Archive *changes; /* with plan_build_serial() */
    Archive *values;

    Archive *staged; /* only if there is no real dump */
} Adoption;

/*
 * For a database that has been dumped, which must outlive the adoption.  If it cannot be adopted,
 * appends a clause to "reason".  Call adoption_free() either way.
 */
bool adoption_plan(Adoption *adoption, const Stage *stage, uint32_t oid, const Archive *real,
                   Buf *reason) MUST_CHECK;

/* The same for one whose digest is unchanged, with the rows of values_query().  False: dump it. */
bool adoption_plan_unchanged(Adoption *adoption, const Stage *stage, uint32_t oid,
                             Span values) MUST_CHECK;

void adoption_free(Adoption *adoption);

#endif
