#include "io/private_directory.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/path.h"

/* A socket's path has room for 107 bytes, of which "/pg_hoist.XXXXXX/s/.s.PGSQL.65535" takes 33. */
#define LONGEST_TMPDIR 70

/* pg_upgrade puts the path into shell commands unquoted, and into a list of directories. */
static const char *temporary_root(void)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./+@";
    const char *root = getenv("TMPDIR");

    if (root == NULL || root[0] != '/' || strlen(root) > LONGEST_TMPDIR ||
        root[strspn(root, plain)] != '\0' || access(root, W_OK | X_OK) != 0)
        return "/tmp";
    return root;
}

const char *private_directory_create(Arena *arena, Error *error)
{
    /* pg_upgrade tidies the paths that it prints, so this one must be tidy already. */
    const char *root = path_resolve(arena, temporary_root());
    char *run =
        path_join(arena, root && strlen(root) <= LONGEST_TMPDIR ? root : "/tmp", "pg_hoist.XXXXXX");
    if (mkdtemp(run) == NULL) {
        error_file(error, "create directory", run);
        error_hint(error, "Set TMPDIR to a directory that this user can write to.");
        return NULL;
    }
    return run;
}
