/*
 * Claims on the names that the server generates.
 *
 * The server picks the first candidate that no visible object has.  When two entries compete
 * for a name, their order decides who gets it; in parallel both take it, and for constraints
 * without any error.  These claims keep such entries in archive order.
 */
#ifndef PLAN_NAMES_H
#define PLAN_NAMES_H

#include "base/lexer.h"
#include "plan/graph.h"

#define NAME_LIMIT 63
#define NOT_NULL_SUFFIX "_not_null"

typedef struct Names {
    Graph *graph;
    Map claim_by_key;
    VEC(Claim) claims;
    Map type_stems; /* how many types have each stem */
    Buf key;
    bool *order_dependent; /* by step; optional */
} Names;

void names_init(Names *names, const Archive *archive, Graph *graph);
void names_free(Names *names);

/* One flag for each entry, for the caller to free: whether it competes for a NOT NULL's name. */
bool *names_find_contested_not_null(const Archive *archive) NEVER_NULL;

/*
 * The same, without those whose rivals only come later and spell the name out, as a partition does
 * with its parent's.  The others get the same names whenever they are made.
 */
bool *names_find_order_dependent(const Archive *archive) NEVER_NULL;

/* The most bytes that the text may take in the server's encoding, which need not be the archive's.
 */
size_t names_longest_length(Span text);

/*
 * A key that is equal for entries whose array types may compete for a name.  It has no start if
 * the entry competes with none, and lasts until the next call.
 */
Span names_array_contest(Names *names, const ArchiveEntry *entry);

/* Each of these claims for the step added last. */

/* The name of the array type that comes with the entry's type or relation. */
void names_claim_array_type(Names *names, const ArchiveEntry *entry);

/* The names of the NOT NULL constraints that the script makes, and explicit names like them. */
void names_claim_not_null(Names *names, const ArchiveEntry *entry, const Script *script);

/* All constraint names of a schema: shared to add a named one, exclusive to have any derived. */
void names_claim_constraints(Names *names, const char *schema, bool exclusive);

#endif
