/* The commands that make a database, before its entries can be replayed into it. */
#ifndef UPGRADE_PRELUDE_H
#define UPGRADE_PRELUDE_H

#include "archive/archive.h"

/* Each is sent by itself, because some allow no transaction. */
typedef struct PreludeCommand {
    const ArchiveEntry *entry;
    const char *database; /* to be connected to */
    const char *sql;
    bool reconnect;    /* the connection must not be used afterwards */
    bool then_install; /* the staged files replace the database's afterwards */
} PreludeCommand;

typedef struct Prelude {
    /* Set by the caller.  The archive must have a DATABASE entry. */
    const Archive *archive;
    const char *database;
    const char *maintenance_database;
    bool clean;
    bool adopted;

    VEC(PreludeCommand) commands;
    Arena arena;
} Prelude;

/* The last command gives one row: the user that objects will be created as. */
void prelude_plan(Prelude *prelude);
void prelude_free(Prelude *prelude);

#endif
