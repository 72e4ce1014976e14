#include "base/path.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

char *path_join(Arena *arena, const char *directory, const char *name)
{
    return arena_format(arena, "%s/%s", directory, name);
}

char *path_directory(Arena *arena, const char *path)
{
    const char *slash = strrchr(path, '/');

    if (slash == NULL)
        return arena_strdup(arena, ".");
    return arena_strndup(arena, path, slash == path ? 1 : (size_t)(slash - path));
}

char *path_absolute(Arena *arena, const char *path)
{
    char here[PATH_MAX];
    char *result = path[0] == '/' || getcwd(here, sizeof(here)) == NULL
                       ? arena_strdup(arena, path)
                       : path_join(arena, here, path);

    for (size_t n = strlen(result); n > 1 && result[n - 1] == '/'; n--)
        result[n - 1] = '\0';
    return result;
}

char *path_from(Arena *arena, const char *directory, const char *name)
{
    Span rest = span_of(name[0] == '/' ? name : path_join(arena, directory, name));
    Buf path = {0};
    Span part;

    while (span_split(&rest, '/', &part)) {
        if (span_is(part, "..") && path.length > 0)
            buf_truncate(&path, (size_t)(strrchr(path.data, '/') - path.data));
        else if (part.length > 0 && !span_is(part, ".") && !span_is(part, ".."))
            buf_format(&path, "/%.*s", SPAN_ARGS(part));
    }

    char *result = arena_strdup(arena, path.length ? path.data : "/");
    buf_free(&path);
    return result;
}

const char *path_below(const char *path, const char *directory)
{
    size_t length = strlen(directory);

    if (!text_starts_with(path, directory) || (path[length] != '/' && path[length] != '\0'))
        return NULL;
    return path + length + (path[length] == '/');
}

char *path_resolve(Arena *arena, const char *path)
{
    char resolved[PATH_MAX];

    return realpath(path, resolved) ? arena_strdup(arena, resolved) : NULL;
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}
