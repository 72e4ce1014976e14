/*
 * The order between the steps of a plan.
 *
 * Steps are added in the order in which pg_restore would run them, and every edge points
 * forward.  A step states what it touches as claims, shared or exclusive, and conflicting claims
 * become edges.  So any schedule that respects the edges is equivalent to pg_restore's, and two
 * open transactions never hold conflicting claims: they can neither deadlock nor both update
 * one catalog row.
 */
#ifndef PLAN_GRAPH_H
#define PLAN_GRAPH_H

#include "plan/kind.h"

#define STEP_NONE UINT32_MAX

typedef struct Step {
    const ArchiveEntry *entry; /* NULL for a barrier, which runs nothing */
    const Kind *kind;

    /* The settings in force when pg_restore reaches the entry; NULL if it has made none. */
    const char *tablespace;
    const char *tableam;

    uint32_t weight;
    uint32_t locks;
    uint32_t predecessors;
    uint32_t first_successor; /* index into Graph.successors */
    bool serial;              /* after every earlier step and before every later one */
    bool alone;               /* shares its transaction with no other step */
    bool runs_code;           /* on the rows that it loads, so that it may also skip some */
    bool commits;             /* its successors run in a later transaction */
    bool held;                /* waits for its data to arrive, which the caller must say */
    bool pause;               /* a barrier that the caller must release */
} Step;

typedef struct Edge {
    uint32_t from;
    uint32_t to;
} Edge;

/* A claimable thing: the last step to claim it exclusively, and those that shared it since. */
typedef struct Claim {
    uint32_t writer;  /* step + 1, or 0 */
    uint32_t readers; /* index + 1 into Graph.readers, or 0 */
} Claim;

/* A set of steps that later ones can wait for through a single barrier. */
typedef struct Gate {
    IndexVec members;
    uint32_t barrier; /* step + 1, or 0 */
} Gate;

/* All zeroes is an empty graph. */
typedef struct Graph {
    VEC(Step) steps;
    IndexVec successors;

    /* Until graph_finish(). */
    VEC(Edge) edges;
    VEC(Edge) readers; /* linked lists: "from" is a step, "to" the next index + 1 */
    IndexVec last_target;
} Graph;

/* Adds a step.  The three calls after this one concern the step added last. */
uint32_t graph_add(Graph *graph, Step step);

/* Orders it after an earlier step; STEP_NONE is ignored. */
void graph_after(Graph *graph, uint32_t earlier);
void graph_share(Graph *graph, Claim *claim);
void graph_own(Graph *graph, Claim *claim);

/* A step that follows all members of the gate so far, added if need be; or STEP_NONE. */
uint32_t graph_close(Graph *graph, Gate *gate);

/* Builds the successor lists.  Nothing is added afterwards. */
void graph_finish(Graph *graph);

/* The successors of a step, in ascending order. */
const uint32_t *graph_successors(const Graph *graph, uint32_t step, size_t *count);

void graph_free(Graph *graph);

#endif
