/* Finds PostgreSQL's real programs, and asks their version. */
#ifndef CLUSTER_BINDIR_H
#define CLUSTER_BINDIR_H

#include "base/error.h"
#include "base/major.h"

/* The directory that a program was run from, by its argv[0] and PATH; or NULL. */
const char *bindir_of_command(Arena *arena, const char *command);

/* The real pg_upgrade in a directory, also where pg_hoist has taken its name; or NULL. */
const char *bindir_find_pg_upgrade(Arena *arena, const char *directory);

/* The first directory in PATH with a real pg_upgrade, symbolic links resolved; or NULL. */
const char *bindir_search_path(Arena *arena);

/* Such as "18.1", in the arena; empty if the programs do not tell. */
const char *bindir_version(Arena *arena, const char *directory) NEVER_NULL;
const char *bindir_program_version(Arena *arena, const char *program) NEVER_NULL;

/* Adds the directories of PATH. */
void bindir_list_path(Arena *arena, Args *directories);

/* The major of the directory's programs, or 0. */
Major bindir_major(const char *directory);

#endif
