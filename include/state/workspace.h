/* The lock on the old cluster, and a private directory that is removed however pg_hoist ends. */
#ifndef STATE_WORKSPACE_H
#define STATE_WORKSPACE_H

#include "io/guardian.h"

typedef struct Workspace {
    const char *directory; /* a private server that uses it is stopped too */
    int lock;
    Guardian guardian;
    Arena arena;
} Workspace;

/* Waits so long for another pg_hoist to end.  Call workspace_close() either way. */
bool workspace_open(Workspace *workspace, const char *old_datadir, double seconds,
                    Error *error) MUST_CHECK;
void workspace_close(Workspace *workspace);

#endif
