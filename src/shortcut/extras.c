#include "shortcut/extras.h"

#include <stdlib.h>

void extras_set(Extras *extras, uint32_t step, Extra extra)
{
    if (extra.before == NULL && extra.after == NULL)
        return;
    *map_slot(&extras->by_step, map_key(&step)) = (uint32_t)extras->all.count;
    vec_push(&extras->all, extra);
}

void extras_apply(void *state, Rewrite *rewrite)
{
    const Extras *extras = state;
    uint32_t step = (uint32_t)(rewrite->step - rewrite->plan->graph.steps.items);
    uint32_t index = map_get(&extras->by_step, map_key(&step));

    if (index == MAP_NONE)
        return;

    const Extra *extra = &extras->all.items[index];
    buf_add_text(rewrite->before, extra->before ? extra->before : "");
    buf_add_text(&rewrite->after, extra->after ? extra->after : "");
}

void extras_release(void *state)
{
    Extras *extras = state;

    map_free(&extras->by_step);
    free(extras->all.items);
    arena_free(&extras->text);
}
