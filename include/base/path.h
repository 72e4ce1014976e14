/* The text of paths. */
#ifndef BASE_PATH_H
#define BASE_PATH_H

#include "base/error.h"

/* These return text in the arena.  path_absolute() resolves no symbolic link. */
char *path_join(Arena *arena, const char *directory, const char *name);
char *path_directory(Arena *arena, const char *path);
char *path_absolute(Arena *arena, const char *path);

/* What a name means in an absolute directory, without "." and "..", as the server works it out. */
char *path_from(Arena *arena, const char *directory, const char *name);

/* The rest of a path after the directory, going by their text; or NULL. */
const char *path_below(const char *path, const char *directory);

/* With every symbolic link resolved, or NULL. */
char *path_resolve(Arena *arena, const char *path);

const char *path_name(const char *path);

#endif
