#include "cluster/wrapdir.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#include "base/file.h"
#include "base/lines.h"
#include "base/path.h"

#define WRAP_FILE "pg_hoist.wrap"
#define SIGNATURE "pg_hoist wrap\t"
#define FORMAT "1"

static const char *own_path(Arena *arena)
{
    char path[PATH_MAX];
    size_t length = sizeof(path);

    return uv_exepath(path, &length) == 0 ? arena_strdup(arena, path) : NULL;
}

static bool stands_in_for(const Wrap *wrap, const char *program)
{
    return text_is(program, "pg_ctl") ||
           (!wrap->is_old && (text_is(program, "pg_dump") || text_is(program, "pg_restore") ||
                              text_is(program, "initdb") || text_is(program, "pg_upgrade")));
}

bool wrapdir_exists(const char *directory)
{
    return file_exists_in(directory, WRAP_FILE);
}

static bool prepare_directory(const char *directory, Error *error)
{
    Args names = {0};

    if (mkdir(directory, 0755) == 0 || (errno == EEXIST && wrapdir_exists(directory)))
        return true;
    if (errno != EEXIST || !file_list(directory, &names))
        return error_file(error, "create directory", directory);

    bool empty = names.count == 0;
    args_free(&names);
    if (!empty) {
        error_set(error, "directory \"%s\" exists and is not empty", directory);
        error_hint(error, "Name a new or empty directory, or one that \"pg_hoist wrap\" made.");
    }
    return empty;
}

static bool link_programs(const char *directory, const Wrap *wrap, const Args *programs,
                          Arena *arena, Error *error)
{
    const char *self = own_path(arena);

    if (self == NULL)
        return error_set(error, "could not find the path of pg_hoist itself");
    vec_each (program, programs) {
        const char *link = path_join(arena, directory, *program);
        const char *real = path_join(arena, wrap->bindir, *program);

        if ((unlink(link) != 0 && errno != ENOENT) ||
            symlink(stands_in_for(wrap, *program) ? self : real, link) != 0)
            return error_file(error, "create symbolic link", link);
    }
    return true;
}

bool wrapdir_write(const char *directory, const Wrap *wrap, Error *error)
{
    Arena arena = {0};
    Args programs = {0};
    Buf text = {0};

    buf_format(&text, SIGNATURE FORMAT "\nside\t%s\nbindir\t%s\n", wrap->is_old ? "old" : "new",
               wrap->bindir);
    if (wrap->run_directory != NULL)
        buf_format(&text, "run\t%s\n", wrap->run_directory);
    if (wrap->stock_sync)
        buf_add_text(&text, "sync\tstock\n");

    bool ok =
        (strchr(wrap->bindir, '\n') == NULL ||
         error_set(error, "the path of a bin directory may not contain a newline")) &&
        (file_list(wrap->bindir, &programs) || error_file(error, "read directory", wrap->bindir)) &&
        prepare_directory(directory, error) &&
        file_replace_in(directory, WRAP_FILE, buf_span(&text), 0644, error) &&
        link_programs(directory, wrap, &programs, &arena, error);
    buf_free(&text);
    args_free(&programs);
    arena_free(&arena);
    return ok;
}

bool wrapdir_read(const char *directory, Wrap *wrap, Arena *arena, Error *error)
{
    const char *path = path_join(arena, directory, WRAP_FILE);
    Buf text = {0};

    *wrap = (Wrap){0};
    if (!file_read(path, &text))
        return error_file(error, "read file", path);

    Span lines = buf_span(&text);
    if (lines_begin(&lines, SIGNATURE FORMAT))
        *wrap = (Wrap){.is_old = span_is(lines_find(lines, "side"), "old"),
                       .bindir = lines_raw(arena, lines, "bindir"),
                       .run_directory = lines_raw(arena, lines, "run"),
                       .stock_sync = span_is(lines_find(lines, "sync"), "stock")};
    buf_free(&text);
    if (wrap->bindir != NULL)
        return true;
    error_set(error, "file \"%s\" is damaged, or was written by a later pg_hoist", path);
    return error_hint(error, "Make the directory again with \"pg_hoist wrap\".");
}

const char *wrapdir_unwrap(Arena *arena, const char *directory)
{
    Error error = {0};
    Wrap wrap;

    if (wrapdir_read(directory, &wrap, arena, &error))
        return wrap.bindir;
    error_clear(&error);
    return path_absolute(arena, directory);
}

/* By content, because it may be a copy or another release.  pg_upgrade is a small program. */
bool wrapdir_is_stand_in(const char *path)
{
    Buf program = {0};
    bool found = file_read(path, &program) && span_contains(buf_span(&program), SIGNATURE);

    buf_free(&program);
    return found;
}
