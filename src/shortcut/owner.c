/* Giving a new object to the user who has just created it changes nothing, so it is left out. */
#include "shortcut/rewrite.h"

static void skip_needless(void *state, Rewrite *rewrite)
{
    Lane lane = rewrite->step->kind->lane;

    if ((lane != LANE_RELATION && lane != LANE_DEFINITION) ||
        !text_is(rewrite->entry->owner, rewrite->options->current_user))
        return;

    /* The entry of schema "public" creates nothing, and so needs its change of owner. */
    vec_each (statement, &rewrite->script.statements) {
        Cursor cursor = statement->tokens;

        rewrite->skip_owner |= sql_take(&cursor, "CREATE", NULL);
    }
}

const Shortcut shortcut_owner = {.rewrite = skip_needless};
