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

static void look_up_database(LookAhead *ahead, const char *path)
{
    int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    Args names = {0};
    Buf scratch = {0};

    if (directory < 0)
        return;
    (void)!file_list(path, &names);
    for (size_t i = 0; i < names.count && !atomic_load(&ahead->stopping); i++) {
        const char *name = names.items[i];

        if (name[strspn(name, "0123456789")] == '\0')
            look_up_relation(directory, name, &scratch);
    }
    close(directory);
    buf_free(&scratch);
    args_free(&names);
}

/* Replaces each directory with its entries. */
static void descend(Args *paths, Arena *arena)
{
    Args below = {0};

    vec_each (path, paths) {
        Args names = {0};

        (void)!file_list(*path, &names);
        vec_each (name, &names)
            args_add(&below, path_join(arena, *path, *name));
        args_free(&names);
    }
    args_free(paths);
    *paths = below;
}

static void run(void *context)
{
    LookAhead *ahead = context;
    Arena arena = {0};
    Args paths = {0};

    /* The databases are in base, and in pg_tblspc/OID/VERSION. */
    args_add(&paths, path_join(&arena, ahead->datadir, "pg_tblspc"));
    descend(&paths, &arena);
    descend(&paths, &arena);
    args_add(&paths, path_join(&arena, ahead->datadir, "base"));
    descend(&paths, &arena);
    for (size_t i = 0; i < paths.count && !atomic_load(&ahead->stopping); i++)
        look_up_database(ahead, paths.items[i]);
    args_free(&paths);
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
