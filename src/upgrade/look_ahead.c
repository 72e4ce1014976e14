#include "upgrade/look_ahead.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"

static void look_up_relation(int directory, const char *name, Buf *scratch)
{
    static const char *const suffixes[] = {"", ".1", "_fsm", "_vm"};
    struct stat status;

    for (size_t i = 0; i < lengthof(suffixes); i++) {
        buf_truncate(scratch, 0);
        buf_add_text(scratch, name);
        buf_add_text(scratch, suffixes[i]);
        (void)!fstatat(directory, scratch->data, &status, 0);
    }
}

/* "levels" is the number of directories between this one and the files. */
static void look_up_below(LookAhead *ahead, const char *path, int levels)
{
    int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    Arena arena = {0};
    Args names = {0};
    Buf scratch = {0};

    if (directory < 0)
        return;
    (void)!file_list(path, &names);
    for (size_t i = 0; i < names.count && !atomic_load(&ahead->stopping); i++) {
        const char *name = names.items[i];

        if (levels > 0)
            look_up_below(ahead, path_join(&arena, path, name), levels - 1);
        else if (name[strspn(name, "0123456789")] == '\0')
            look_up_relation(directory, name, &scratch);
    }
    close(directory);
    buf_free(&scratch);
    args_free(&names);
    arena_free(&arena);
}

static void run(void *context)
{
    LookAhead *ahead = context;
    Arena arena = {0};

    look_up_below(ahead, path_join(&arena, ahead->datadir, "base"), 1);
    look_up_below(ahead, path_join(&arena, ahead->datadir, "pg_tblspc"), 3);
    arena_free(&arena);
}

void look_ahead_start(LookAhead *ahead, const char *old_datadir)
{
    ahead->datadir = old_datadir;
    ahead->started = uv_thread_create(&ahead->thread, run, ahead) == 0;
}

void look_ahead_stop(LookAhead *ahead)
{
    atomic_store(&ahead->stopping, true);
    if (ahead->started)
        uv_thread_join(&ahead->thread);
    ahead->started = false;
}
