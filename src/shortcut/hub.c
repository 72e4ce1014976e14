/*
 * Makes thousands of foreign keys to one table linear.
 *
 * Each key adds two triggers to the referenced table, the hub, whose cache entry then rereads
 * them all.  So finished triggers are parked under relation OID 0 every few keys.  They return
 * with the hub's last key in an unbroken run of foreign keys, each of which owns the hub in the
 * plan, so nothing but the next key meets a hub that has triggers parked.
 */
#include "shortcut/extras.h"

#include <inttypes.h>
#include <stdlib.h>

#include "shortcut/foreign_key.h"

#define PARK_EVERY 16

typedef struct Hub {
    IndexVec tables; /* OIDs of the referencing tables so far */
    size_t parked;   /* how many of those have had their triggers parked */
    uint32_t last_step;
} Hub;

static const char *oid_array(Arena *arena, const uint32_t *oids, size_t count)
{
    Buf list = {0};

    for (size_t i = 0; i < count; i++)
        buf_format(&list, "%s%" PRIu32, i > 0 ? "," : "", oids[i]);

    const char *text = arena_format(arena, "'{%s}'::oid[]", buf_text(&list));
    buf_free(&list);
    return text;
}

/*
 * A partitioned hub has the triggers on each of its partitions too.  Conditions that must not
 * choose the index are written on a cast of their column.
 */
static const char *move_triggers(Extras *extras, const Relation *relation, Hub *hub, bool park)
{
    Arena scratch = {0};
    const char *hubs = rewrite_tree_oids(&scratch, relation, false);
    Buf sql = {0};

    if (park) {
        buf_format(
            &sql,
            "UPDATE pg_catalog.pg_trigger SET tgrelid = 0 WHERE tgrelid = ANY (%s)"
            " AND tgisinternal AND tgconstrrelid = ANY (%s) AND tgfoid <> ALL (ARRAY["
            "'\"RI_FKey_check_ins\"'::regproc::oid, '\"RI_FKey_check_upd\"'::regproc::oid]);\n",
            hubs,
            oid_array(&scratch, hub->tables.items + hub->parked, hub->tables.count - hub->parked));
        hub->parked = hub->tables.count;
    } else {
        buf_format(
            &sql,
            "UPDATE pg_catalog.pg_trigger SET tgrelid ="
            " (SELECT confrelid FROM pg_catalog.pg_constraint WHERE oid = tgconstraint)"
            " WHERE tgrelid::int8 = 0 AND tgconstraint = ANY (ARRAY(SELECT oid FROM"
            " pg_catalog.pg_constraint WHERE conrelid = ANY (%s) AND confrelid = ANY (%s)));\n",
            oid_array(&scratch, hub->tables.items, hub->tables.count), hubs);
    }
    rewrite_invalidate(hubs, &sql);

    const char *text = buf_finish(&sql, &extras->text);
    arena_free(&scratch);
    return text;
}

static void end_run(Extras *extras, const Plan *plan, Hub *hubs, IndexVec *open)
{
    vec_each (index, open) {
        Hub *hub = &hubs[*index];

        if (hub->parked > 0)
            extras_set(extras, hub->last_step,
                       (Extra){.after = move_triggers(extras, &plan->relations.all.items[*index],
                                                      hub, false)});
        free(hub->tables.items);
        *hub = (Hub){0};
    }
    open->count = 0;
}

static void prepare(void *state, Plan *plan)
{
    Relations *relations = &plan->relations;
    bool *mergeable = foreign_key_find_mergeable(&plan->relations);
    Hub *hubs = mem_alloc(relations->all.count, sizeof(*hubs));
    IndexVec open = {0};
    Script script = {0};
    ForeignKey key;

    for (uint32_t i = 0; i < plan->graph.steps.count; i++) {
        const Step *step = &plan->graph.steps.items[i];

        if (step->entry == NULL && !step->pause)
            continue;
        if (step->entry == NULL || !text_is(step->entry->desc, "FK CONSTRAINT") ||
            !script_parse(&script, step->entry->defn, plan->archive->standard_strings) ||
            !foreign_key_match(&plan->relations, step->entry, &script, &key)) {
            end_run(state, plan, hubs, &open);
            continue;
        }
        if (mergeable[relations_index(relations, key.table)])
            continue;

        Hub *hub = &hubs[relations_index(relations, key.referenced)];
        if (hub->tables.count == 0)
            vec_push(&open, (uint32_t)(hub - hubs));
        if (hub->tables.count - hub->parked == PARK_EVERY)
            extras_set(state, hub->last_step,
                       (Extra){.after = move_triggers(state, key.referenced, hub, true)});
        vec_push(&hub->tables, key.table->entry->oid);
        hub->last_step = i;
    }
    end_run(state, plan, hubs, &open);
    script_free(&script);
    free(open.items);
    free(hubs);
    free(mergeable);
}

const Shortcut shortcut_hub = {.state_size = sizeof(Extras),
                               .prepare = prepare,
                               .rewrite = extras_apply,
                               .release = extras_release};
