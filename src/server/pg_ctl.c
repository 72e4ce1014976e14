#include "server/pg_ctl.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "server/postmaster.h"

static bool is_real_program(Arena *arena, int pg_ctl)
{
    const char *program = path_resolve(arena, arena_format(arena, "/proc/%d/exe", pg_ctl));

    return program != NULL && text_is(path_name(program), "pg_ctl");
}

/* A server that somebody else has started at the same moment is not that pg_ctl's child. */
bool pg_ctl_has_started(const void *datadir, int pg_ctl)
{
    Arena arena = {0};
    Buf status = {0};
    bool started =
        postmaster_is_ready(datadir) && is_real_program(&arena, pg_ctl) &&
        file_read(arena_format(&arena, "/proc/%d/status", postmaster_process(datadir)), &status) &&
        strstr(buf_text(&status), arena_format(&arena, "\nPPid:\t%d\n", pg_ctl)) != NULL;

    buf_free(&status);
    arena_free(&arena);
    return started;
}

bool pg_ctl_has_stopped(const void *datadir, int pg_ctl)
{
    Arena arena = {0};
    bool stopped = access(path_join(&arena, datadir, "postmaster.pid"), F_OK) != 0 &&
                   errno == ENOENT && is_real_program(&arena, pg_ctl);

    arena_free(&arena);
    return stopped;
}
