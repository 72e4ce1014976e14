/* Whether a staged database can stand in for an old one, and what must then be done to it. */
#ifndef STAGE_REUSE_H
#define STAGE_REUSE_H

#include "patch/patch.h"
#include "stage/stage.h"

/* All zeroes is an empty one. */
typedef struct Reuse {
    uint32_t oid;
    Renumberings renumberings;
    Patch patch;
    bool keeps_statistics; /* the staged ones stay, but for the relations that the patch redoes */
    Buf first_change;      /* a clause, if there is anything to patch */
    Buf database_row;      /* STAGE_DATABASE; empty if CREATE DATABASE must make it */

    /*
     * These are replayed in this order, once the files are installed.  "values" also has the entry
     * that creates the database.
     */
    Archive *changes; /* with plan_build_serial() */
    Archive *values;

    Archive *staged; /* only if there is no real dump */
} Reuse;

/*
 * For a database that has been dumped, which must outlive the reuse.  If it cannot be reused,
 * appends a clause to "reason".  Call reuse_free() either way.
 */
bool reuse_plan(Reuse *reuse, const Stage *stage, uint32_t oid, const Archive *real,
                Buf *reason) MUST_CHECK;

/* The same for one whose digest is unchanged, with the rows of values_query().  False: dump it. */
bool reuse_plan_unchanged(Reuse *reuse, const Stage *stage, uint32_t oid, Span values) MUST_CHECK;

void reuse_free(Reuse *reuse);

#endif
