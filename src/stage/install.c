#include "stage/install.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/path.h"
#include "base/signals.h"
#include "base/tree.h"
#include "cluster/datadir.h"
#include "stage/transferred.h"

/* rename() where it can, and a copy to another file system. */
static bool move_directory(const char *from, const char *to, bool copied, Arena *arena,
                           Error *error)
{
    Args names = {0};

    if (!tree_remove(to))
        return error_file(error, "remove directory", to);
    if (!copied && rename(from, to) == 0)
        return true;
    if ((!copied && errno != EXDEV) || mkdir(to, 0700) != 0 || !file_list(from, &names))
        return error_file(error, "move the staged files to", to);

    bool ok = true;
    vec_each (name, &names)
        ok = ok && signals_check(error) &&
             file_copy(path_join(arena, from, *name), path_join(arena, to, *name), error);
    args_free(&names);
    return ok;
}

/*
 * pg_upgrade uses the old file number on both sides and never transfers an init fork, so every
 * fork that the stage has must move.  One relation's new number may be another's staged one.
 */
bool install_renumber(const char *directory, const Renumberings *renumberings, Error *error)
{
    static const char *const forks[] = {"", "_init"};
    Arena arena = {0};
    bool ok = true;

    for (int pass = 0; pass < 2; pass++) {
        vec_each (each, renumberings) {
            for (size_t i = 0; ok && i < lengthof(forks); i++) {
                const char *aside =
                    arena_format(&arena, "%s/%" PRIu32 "%s.new", directory, each->real, forks[i]);
                const char *plain = arena_format(&arena, "%s/%" PRIu32 "%s", directory,
                                                 pass == 0 ? each->staged : each->real, forks[i]);

                if ((pass == 0 ? rename(plain, aside) : rename(aside, plain)) != 0 &&
                    errno != ENOENT)
                    ok = error_file(error, "rename file", plain);
            }
        }
    }
    arena_free(&arena);
    return ok;
}

bool install_match_permissions(const char *datadir, const char *directory, Error *error)
{
    Arena arena = {0};
    Args names = {0};

    if (!(file_mode(datadir) & S_IRGRP))
        return true;

    bool ok = chmod(directory, 0750) == 0 && file_list(directory, &names);
    vec_each (name, &names)
        ok = ok && chmod(path_join(&arena, directory, *name), 0640) == 0;
    ok = ok || error_file(error, "set the permissions in", directory);
    args_free(&names);
    arena_free(&arena);
    return ok;
}

bool install_mark_used(const Stage *stage, Error *error)
{
    char *path = mem_format("%s/" STAGE_USED_MARK, stage->directory);
    bool ok =
        stage->copied || file_exists(path) ||
        file_replace_durably(
            path, span_of("An upgrade has taken files from this stage. It cannot be used again.\n"),
            0600, error);

    free(path);
    return ok;
}

/* A scratch cluster gets all omitted files, since it becomes a stage again. */
bool install_database(const Stage *stage, const Reuse *reuse, Error *error)
{
    Arena arena = {0};
    Args names = {0};
    Buf omitted = {0};
    const char *staged = stage_database_directory(&arena, stage->directory, reuse->oid);
    bool needs_files = stage->copied || reuse->patch.tables.count > 0;
    bool ok = install_mark_used(stage, error) &&
              ((file_list(staged, &names) &&
                (!needs_files || file_read_in(staged, STAGE_OMITTED, &omitted))) ||
               error_file(error, "read directory", staged));

    vec_each (name, &names) {
        uint64_t tablespace;

        if (!ok || !span_to_uint(span_of(*name), UINT32_MAX, &tablespace))
            continue;

        const char *place =
            datadir_of_database(&arena, stage->new_datadir, (uint32_t)tablespace, reuse->oid);
        ok =
            move_directory(path_join(&arena, staged, *name), place, stage->copied, &arena, error) &&
            transferred_bring_back(place, *name, buf_span(&omitted),
                                   stage->copied ? NULL : &reuse->patch.tables, error) &&
            install_renumber(place, &reuse->renumberings, error) &&
            install_match_permissions(stage->new_datadir, place, error);
    }
    buf_free(&omitted);
    args_free(&names);
    arena_free(&arena);
    return ok;
}
