/* The server that an ordinary restore goes to, which may be in use by others. */
#ifndef RESTORE_TARGET_H
#define RESTORE_TARGET_H

#include "archive/archive.h"
#include "base/major.h"
#include "io/connection.h"

typedef enum Prompt {
    PROMPT_IF_NEEDED,
    PROMPT_NEVER,
    PROMPT_ALWAYS,
} Prompt;

typedef struct Target {
    Endpoint endpoint;
    const char *database;
    Major major;
    bool minimal_wal;
    bool is_superuser; /* the user who logs in */
    size_t free_connections;
    uint64_t free_locks;
    Map tablespaces; /* 1 for those of the archive's that exist, and 0 for the others */
    Arena arena;
} Target;

/*
 * Connects once, asking for a password as pg_restore does, and tries the role unless it is NULL.
 * It needs no privilege that pg_restore does not.  Call target_free() either way.
 */
bool target_open(Target *target, Endpoint endpoint, Prompt prompt, const char *role,
                 const Archive *archive, Error *error) MUST_CHECK;
void target_free(Target *target);

#endif
