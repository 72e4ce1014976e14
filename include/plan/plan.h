/*
 * Turns an archive into steps and the order between them.  No I/O.
 *
 * docs/internals/hazards.md lists the hazards of parallel replay and the claim that prevents each.
 */
#ifndef PLAN_PLAN_H
#define PLAN_PLAN_H

#include "base/major.h"
#include "plan/graph.h"
#include "plan/relations.h"

typedef struct Plan {
    const Archive *archive; /* borrowed */
    Major major;            /* of the server to restore into */
    Relations relations;
    Graph graph;
    uint64_t weight; /* of all steps */
} Plan;

/*
 * The plan has a step for every entry but DATABASE and DATABASE PROPERTIES, and at most one
 * pause: the last moment at which column statistics can be imported as pg_restore would.
 */
Plan *plan_build(const Archive *archive, Major major) NEVER_NULL;

/*
 * For entries that are added to a finished database.  The claims of objects outside the archive are
 * unknown, so every step is serial.  It has no pause.
 */
Plan *plan_build_serial(const Archive *archive, Major major) NEVER_NULL;

/* What is known of the data of an ordinary archive. */
typedef struct PlanData {
    const uint64_t *sizes; /* by entry, as stored; 0 where unknown */
    bool held;             /* the data is yet to arrive */
    bool in_order;         /* load it in archive order */
    bool reordered;        /* by the user, who may know of needs that no entry records */
    const Map *existing;   /* as for effects_find() */
} PlanData;

/* The plan for an archive that is not an upgrade's.  It has no pause. */
Plan *plan_build_ordinary(const Archive *archive, Major major, const PlanData *data) NEVER_NULL;

/* The weight of loading so many stored bytes. */
uint32_t plan_data_weight(const Archive *archive, uint64_t size);

void plan_free(Plan *plan);

/* The entry that an ACL, a comment or the like is about, or NULL. */
const ArchiveEntry *plan_subject(const Archive *archive, const ArchiveEntry *entry);

/* How many large objects a BLOB METADATA entry lists; 0 for any other entry, and for NULL. */
uint32_t plan_listed_objects(const ArchiveEntry *list);

/* Why the archive must go to pg_restore, as a clause for a message; or NULL if it need not. */
const char *plan_refusal(const Archive *archive);

#endif
