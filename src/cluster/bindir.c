#include "cluster/bindir.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/path.h"
#include "cluster/wrapdir.h"
#include "io/capture.h"

#define MOST_LINKS 8

/* Cuts the next directory off a search path, in which an empty one means the current. */
static const char *next_in_path(Arena *arena, Span *rest)
{
    Span directory;

    if (!span_split(rest, ':', &directory))
        return NULL;
    return directory.length ? arena_strndup(arena, directory.start, directory.length) : ".";
}

static Span search_path(void)
{
    const char *path = getenv("PATH");

    return path ? span_of(path) : (Span){0};
}

static const char *directory_of_command(Arena *arena, const char *command)
{
    Span rest = search_path();
    const char *directory;

    if (strchr(command, '/') != NULL)
        return path_directory(arena, command);
    while ((directory = next_in_path(arena, &rest)) != NULL)
        if (access(path_join(arena, directory, command), X_OK) == 0)
            return directory;
    return NULL;
}

const char *bindir_of_command(Arena *arena, const char *command)
{
    const char *first = directory_of_command(arena, command);
    const char *directory = first;
    const char *name = path_name(command);

    /* A link from elsewhere to a stand-in is that stand-in. */
    for (int hops = 0; directory != NULL && hops < MOST_LINKS; hops++) {
        char target[PATH_MAX] = "";

        if (wrapdir_exists(directory))
            return directory;
        if (readlink(path_join(arena, directory, name), target, sizeof(target) - 1) <= 0)
            break;

        const char *path =
            target[0] == '/' ? arena_strdup(arena, target) : path_join(arena, directory, target);
        directory = path_directory(arena, path);
        name = path_name(path);
    }
    return first;
}

const char *bindir_find_pg_upgrade(Arena *arena, const char *directory)
{
    /* dpkg-divert moves the original to ".distrib".  What has its place may be a script. */
    static const char *const names[] = {"pg_upgrade.distrib", "pg_upgrade.real", "pg_upgrade"};

    for (size_t i = 0; i < lengthof(names); i++) {
        const char *path = path_join(arena, directory, names[i]);

        if (access(path, X_OK) == 0 && !wrapdir_is_stand_in(path))
            return path;
    }
    return NULL;
}

const char *bindir_search_path(Arena *arena)
{
    Span rest = search_path();
    const char *directory;

    while ((directory = next_in_path(arena, &rest)) != NULL) {
        const char *found = bindir_find_pg_upgrade(arena, wrapdir_unwrap(arena, directory));

        if (found != NULL && (found = path_resolve(arena, found)) != NULL)
            return path_directory(arena, found);
    }
    return NULL;
}

void bindir_list_path(Arena *arena, Args *directories)
{
    Span rest = search_path();
    const char *directory;

    while ((directory = next_in_path(arena, &rest)) != NULL)
        args_add(directories, directory);
}

const char *bindir_version(Arena *arena, const char *directory)
{
    return bindir_program_version(arena, path_join(arena, directory, "pg_ctl"));
}

const char *bindir_program_version(Arena *arena, const char *program)
{
    char *arguments[] = {(char *)program, "--version", NULL};
    Error error = {0};
    Buf output = {0};
    const char *found = capture_program(arguments, NULL, &output, &error)
                            ? span_after(buf_span(&output), "(PostgreSQL) ").start
                            : NULL;
    const char *version = found ? arena_strndup(arena, found, strcspn(found, " \n")) : "";

    error_clear(&error);
    buf_free(&output);
    return version;
}

Major bindir_major(const char *directory)
{
    Arena arena = {0};
    Major major = major_parse(bindir_version(&arena, directory));

    arena_free(&arena);
    return major;
}
