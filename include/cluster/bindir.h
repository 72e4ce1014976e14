/*
 * Bin directories of stand-ins.  Each program in one is a symbolic link, to pg_hoist where it
 * stands in and to the real program otherwise.  The file pg_hoist.wrap says what is wrapped.
 *
 * Format 1 of that file: the line "pg_hoist wrap<TAB>1", then lines of a key, a tab and a value.
 * A reader ignores keys that it does not know.
 */
#ifndef CLUSTER_BINDIR_H
#define CLUSTER_BINDIR_H

#include "base/error.h"
#include "base/major.h"

typedef struct Wrap {
    bool is_old;
    const char *bindir;
    const char *run_directory; /* of the parent that takes the calls; NULL in a lasting one */
    bool stock_sync;           /* leave the final sync to initdb */
} Wrap;

/* Creates the directory, or renews one that this function made. */
bool bindir_write(const char *directory, const Wrap *wrap, Error *error) MUST_CHECK;

bool bindir_is_wrap(const char *directory);

/* The strings are put in the arena. */
bool bindir_read(const char *directory, Wrap *wrap, Arena *arena, Error *error) MUST_CHECK;

/* The absolute path of the directory that is wrapped, or of this one if it wraps none. */
const char *bindir_unwrap(Arena *arena, const char *directory);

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
