/*
 * Turns an archive into steps and the order between them.  No I/O.
 *
 * docs/architecture.md lists the hazards of parallel replay and the claim that prevents each.
 */
#ifndef PLAN_PLAN_H
#define PLAN_PLAN_H

#include "base/major.h"
#include "plan/graph.h"
#include "plan/relations.h"

typedef struct Plan {
    const Archive *archive; /* borrowed */
    const Major *major;     /* of the server to restore into */
    Relations relations;
    Graph graph;
    uint64_t weight; /* of all steps */
} Plan;

/*
 * The plan has a step for every entry but DATABASE and DATABASE PROPERTIES, and at most one
 * pause: the last moment at which column statistics can be imported as pg_restore would.
 */
Plan *plan_build(const Archive *archive, const Major *major) NEVER_NULL;
void plan_free(Plan *plan);

/* The entry that an ACL, a comment or the like is about, or NULL. */
const ArchiveEntry *plan_subject(const Archive *archive, const ArchiveEntry *entry);

/* Why the archive must go to pg_restore, as a clause for a message; or NULL if it need not. */
const char *plan_refusal(const Archive *archive);

#endif
