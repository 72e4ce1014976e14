/* The state of a shortcut that works out beforehand what to run around certain steps. */
#ifndef SHORTCUT_EXTRAS_H
#define SHORTCUT_EXTRAS_H

#include "shortcut/rewrite.h"

/* Either may be NULL. */
typedef struct Extra {
    const char *before;
    const char *after;
} Extra;

typedef struct Extras {
    Map by_step;
    VEC(Extra) all;
    Arena text; /* for the SQL */
} Extras;

void extras_set(Extras *extras, uint32_t step, Extra extra);

/* These serve as the shortcut's "rewrite" and "release". */
void extras_apply(void *state, Rewrite *rewrite);
void extras_release(void *state);

#endif
