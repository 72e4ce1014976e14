/*
 * Bin directories of stand-ins.  Each program in one is a symbolic link, to pg_hoist where it
 * stands in and to the real program otherwise.  The file pg_hoist.wrap says what is wrapped.
 *
 * Format 1 of that file: the line "pg_hoist wrap<TAB>1", then lines of a key, a tab and a value.
 * A reader ignores keys that it does not know.
 */
#ifndef CLUSTER_WRAPDIR_H
#define CLUSTER_WRAPDIR_H

#include "base/error.h"

typedef struct Wrap {
    bool is_old;
    const char *bindir;
    const char *run_directory; /* of the parent that takes the calls; NULL in a lasting one */
    bool stock_sync;           /* leave the final sync to initdb */
} Wrap;

/* Creates the directory, or renews one that this function made. */
bool wrapdir_write(const char *directory, const Wrap *wrap, Error *error) MUST_CHECK;

bool wrapdir_exists(const char *directory);

/* The strings are put in the arena. */
bool wrapdir_read(const char *directory, Wrap *wrap, Arena *arena, Error *error) MUST_CHECK;

/* The absolute path of the directory that is wrapped, or of this one if it wraps none. */
const char *wrapdir_unwrap(Arena *arena, const char *directory);

/* Whether the program is pg_hoist, under any name. */
bool wrapdir_is_stand_in(const char *path);

#endif
