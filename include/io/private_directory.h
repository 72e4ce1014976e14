/* A place for sockets and stand-ins. */
#ifndef IO_PRIVATE_DIRECTORY_H
#define IO_PRIVATE_DIRECTORY_H

#include "base/error.h"

/* A new directory that only this user can enter, with a path short enough for sockets; or NULL. */
const char *private_directory_create(Arena *arena, Error *error);

#endif
