/*
 * Makes ATTACH PARTITION linear, for tables and for indexes.
 *
 * Each attach rereads all of the parent's rows in pg_inherits.  So finished rows are parked
 * under a dummy parent every few attaches, and the commands stay real DDL.  The rules:
 *
 * - Rows return before the parent's last attach, which decides whether an index is valid, and
 *   which sees all the bounds together.
 * - Rows are parked only within an unbroken run of attach entries.  Each of those owns its whole
 *   tree in the plan, so nothing else meets a tree while it has rows parked.
 * - A child is parked only once its own subtree is finished, because attaching below it walks
 *   up through its row.  A default partition never is: the parent must keep finding it.
 * - Rows of plain inheritance are never parked: pg_dump relies on their physical order.
 */
#include "shortcut/extras.h"

#include <stdlib.h>

#include "base/quote.h"

#define PARK_EVERY 24

typedef struct Attach {
    uint32_t step;
    uint32_t parent; /* indexes of nodes */
    uint32_t child;
    bool is_default;
    bool ends_series; /* the parent's last attach in this run */
} Attach;

/* A table or an index. */
typedef struct Node {
    Span name;
    uint32_t parent;   /* or MAP_NONE */
    uint32_t finished; /* the last attach anywhere below it */
    uint32_t run;      /* the last run in which it was seen as a parent */
    IndexVec waiting;  /* attached children that are not parked */
    IndexVec parked;
    size_t since_parking;
} Node;

typedef struct Forest {
    VEC(Attach) attaches;
    VEC(Node) nodes;
    Map by_name;
} Forest;

static uint32_t node_named(Forest *forest, Span name)
{
    uint32_t *index = map_slot(&forest->by_name, name);

    if (*index == MAP_NONE) {
        *index = (uint32_t)forest->nodes.count;
        vec_push(&forest->nodes, ((Node){.name = name, .parent = MAP_NONE}));
    }
    return *index;
}

static bool match_attach(Forest *forest, const Step *step, Script *script, bool standard,
                         Attach *attach)
{
    Span names[2];

    if (!(step->kind->flags & KIND_WHOLE_TREE) ||
        !script_parse(script, step->entry->defn, standard) || script->statements.count != 1)
        return false;

    Cursor cursor = script->statements.items[0].tokens;
    if (!sql_take(&cursor, "ALTER TABLE ONLY %q ATTACH PARTITION %q", names) &&
        !sql_take(&cursor, "ALTER INDEX %q ATTACH PARTITION %q %e", names))
        return false;
    attach->parent = node_named(forest, names[0]);
    attach->child = node_named(forest, names[1]);
    attach->is_default = sql_take(&cursor, "DEFAULT %e", NULL);
    return true;
}

/* Goes backwards, so that the first attach seen of a parent in a run is its last. */
static void find_attaches(Forest *forest, const Plan *plan)
{
    Script script = {0};
    const Kind *kind = NULL;
    uint32_t run = 1;

    for (uint32_t i = (uint32_t)plan->graph.steps.count; i-- > 0;) {
        const Step *step = &plan->graph.steps.items[i];
        Attach attach = {.step = i};

        if (step->entry == NULL && !step->pause)
            continue;
        if (step->entry == NULL ||
            !match_attach(forest, step, &script, plan->archive->standard_strings, &attach)) {
            kind = NULL;
            continue;
        }
        run += step->kind != kind;
        kind = step->kind;
        attach.ends_series = forest->nodes.items[attach.parent].run != run;
        forest->nodes.items[attach.parent].run = run;
        forest->nodes.items[attach.child].parent = attach.parent;
        vec_push(&forest->attaches, attach);
    }
    script_free(&script);

    /* Latest first: a node that already has a value has ancestors with one at least as late. */
    vec_each (attach, &forest->attaches)
        for (uint32_t n = attach->parent; n != MAP_NONE && forest->nodes.items[n].finished == 0;
             n = forest->nodes.items[n].parent)
            forest->nodes.items[n].finished = attach->step + 1;
}

static void add_oid(Buf *out, const Node *node)
{
    quote_literal(out, node->name);
    buf_add_text(out, "::regclass::oid");
}

static const char *move_rows(Extras *state, const Forest *forest, const Node *parent,
                             const uint32_t *children, size_t count, bool park)
{
    Buf parent_oid = {0};
    Buf sql = {0};

    add_oid(&parent_oid, parent);
    buf_format(&sql,
               "UPDATE pg_catalog.pg_inherits SET inhparent = %s WHERE inhrelid = ANY (ARRAY[",
               park ? REWRITE_PARKING_OID : parent_oid.data);
    for (size_t i = 0; i < count; i++) {
        buf_add_text(&sql, i > 0 ? "," : "");
        add_oid(&sql, &forest->nodes.items[children[i]]);
    }
    buf_add_text(&sql, "]);\n");
    rewrite_invalidate(arena_format(&state->text, "ARRAY[%s]", parent_oid.data), &sql);
    buf_free(&parent_oid);
    return buf_finish(&sql, &state->text);
}

static const char *park_finished(Extras *state, Forest *forest, Node *parent, uint32_t step)
{
    size_t first = parent->parked.count;
    size_t kept = 0;

    vec_each (child, &parent->waiting) {
        if (forest->nodes.items[*child].finished <= step + 1)
            vec_push(&parent->parked, *child);
        else
            parent->waiting.items[kept++] = *child;
    }
    parent->waiting.count = kept;
    parent->since_parking = 0;
    if (parent->parked.count == first)
        return NULL;
    return move_rows(state, forest, parent, parent->parked.items + first,
                     parent->parked.count - first, true);
}

static void prepare(void *context, Plan *plan)
{
    Extras *state = context;
    Forest forest = {0};

    find_attaches(&forest, plan);
    for (size_t i = forest.attaches.count; i-- > 0;) {
        const Attach *attach = &forest.attaches.items[i];
        Node *parent = &forest.nodes.items[attach->parent];
        Extra extra = {0};

        if (attach->ends_series) {
            if (parent->parked.count > 0)
                extra.before = move_rows(state, &forest, parent, parent->parked.items,
                                         parent->parked.count, false);
            parent->parked.count = parent->waiting.count = parent->since_parking = 0;
        } else if (!attach->is_default) {
            vec_push(&parent->waiting, attach->child);
            if (++parent->since_parking == PARK_EVERY)
                extra.after = park_finished(state, &forest, parent, attach->step);
        }
        extras_set(state, attach->step, extra);
    }
    vec_each (node, &forest.nodes) {
        free(node->waiting.items);
        free(node->parked.items);
    }
    free(forest.nodes.items);
    free(forest.attaches.items);
    map_free(&forest.by_name);
}

const Shortcut shortcut_attach = {.state_size = sizeof(Extras),
                                  .prepare = prepare,
                                  .rewrite = extras_apply,
                                  .release = extras_release};
