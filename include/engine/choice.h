/* Decides, before the first statement, who restores a database and from what. */
#ifndef ENGINE_CHOICE_H
#define ENGINE_CHOICE_H

#include "engine/engine.h"
#include "stage/reuse.h"

typedef enum Path {
    PATH_REPLAY,
    PATH_STAGE,
    PATH_STOCK,
    PATH_DUMP_FIRST, /* it is unchanged, but the stage cannot do without its dump */
} Path;

/* All zeroes is an empty one. */
typedef struct Choice {
    Path path;
    Archive *archive; /* the real dump, if there is one and pg_hoist replays it */
    Reuse reuse;
} Choice;

/* For a database that is archived or unchanged.  It tells the operator and the report. */
bool choice_make(Choice *choice, Database *database, const RestoreRequest *request,
                 Error *error) MUST_CHECK;

/* Says why a database that might have been reused is not. */
void choice_tell_unstaged(Database *database, const char *reason);

void choice_free(Choice *choice);

#endif
