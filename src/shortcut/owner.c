/* Giving a new object to the user who has just created it changes nothing, so it is left out. */
#include "shortcut/rewrite.h"

static void skip_needless(void *state, Rewrite *rewrite)
{
    Lane lane = rewrite->step->kind->lane;

    /* The entry of schema "public" creates nothing: it is a comment, and a change of owner. */
    if ((lane == LANE_RELATION || lane == LANE_DEFINITION) &&
        rewrite->script.statements.count > 0 &&
        text_is(rewrite->entry->owner, rewrite->options->current_user))
        rewrite->skip_owner = true;
}

const Shortcut shortcut_owner = {.rewrite = skip_needless};
