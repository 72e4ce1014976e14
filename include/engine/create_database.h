/* The commands that make a database, before its entries can be replayed into it. */
#ifndef ENGINE_CREATE_DATABASE_H
#define ENGINE_CREATE_DATABASE_H

#include "archive/archive.h"

/* Each is sent by itself, because some allow no transaction. */
typedef struct CreationCommand {
    const ArchiveEntry *entry;
    const char *database; /* to be connected to */
    const char *sql;
    bool reconnect;    /* the connection must not be used afterwards */
    bool then_install; /* the staged files replace the database's afterwards */
} CreationCommand;

typedef struct Creation {
    /* Set by the caller.  The archive must have a DATABASE entry. */
    const Archive *archive;
    const char *database;
    const char *maintenance_database;
    bool clean;
    bool reused;
    const char *staged_row; /* if reused: Reuse's, or empty */
    uint32_t oid;
    bool ask_user; /* end with a command whose one row is the user that will create the objects */

    VEC(CreationCommand) commands;
    Arena arena;
} Creation;

void create_database_plan(Creation *creation);
void create_database_free(Creation *creation);

#endif
