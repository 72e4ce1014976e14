#include "stage/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/tree.h"

/* A stage becomes the new cluster's catalogs, so nobody else may have been able to write it. */
int stage_directory_lock(const char *directory, Error *error)
{
    int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) != 0)
        error_file(error, "open directory", directory);
    else if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
        error_set(error, "another user owns, or can write to, directory \"%s\"", directory);
    else if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        error_set(error, "another pg_hoist is using stage \"%s\"", directory);
    else
        return fd;
    if (fd >= 0)
        close(fd);
    return -1;
}

/* A stage is only a cache, so one of another format is taken over too, and built again. */
static bool take_over(const char *directory, Error *error)
{
    Arena arena = {0};
    Args names = {0};
    bool ok = true;

    if (manifest_exists(directory)) {
        ok = tree_remove(path_join(&arena, directory, STAGE_SCRATCH)) ||
             error_file(error, "remove an earlier scratch cluster from", directory);
    } else if (file_list(directory, &names) && names.count == 0) {
        ok = manifest_write_unfinished(directory, error);
    } else {
        error_set(error, "directory \"%s\" is not empty, and is not a stage", directory);
        ok = error_hint(error,
                        "Name a new or empty directory, or an earlier stage to bring up to date.");
    }
    args_free(&names);
    arena_free(&arena);
    return ok;
}

int stage_directory_claim(const char *directory, Error *error)
{
    if (mkdir(directory, 0700) != 0 && errno == ENOENT) {
        error_file(error, "create directory", directory);
        error_hint(error, "The directory above it must exist.");
        return -1;
    }

    int lock = stage_directory_lock(directory, error);
    if (lock < 0 || take_over(directory, error))
        return lock;
    close(lock);
    return -1;
}

/* Removes the databases that are not listed, and nothing that someone else may have put there. */
static bool remove_databases(const char *stage, const Manifest *kept)
{
    Arena arena = {0};
    Args names = {0};
    bool ok = file_list(stage, &names);
    uint64_t oid;

    vec_each (name, &names)
        if (text_is(*name, STAGE_USED_MARK) || (span_to_uint(span_of(*name), UINT32_MAX, &oid) &&
                                                manifest_find(kept, (uint32_t)oid) == NULL))
            ok = ok && tree_remove(path_join(&arena, stage, *name));
    args_free(&names);
    arena_free(&arena);
    return ok;
}

static bool sync_stage(const char *directory, Error *error)
{
    int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool ok = (fd >= 0 && syncfs(fd) == 0) || error_file(error, "sync directory", directory);

    if (fd >= 0)
        close(fd);
    return ok;
}

/* A crash among the renames leaves databases that fail their checksums, which costs only time. */
bool stage_directory_replace(const char *directory, const char *built, const Manifest *manifest,
                             Error *error)
{
    Arena arena = {0};
    Args names = {0};
    bool ok = file_list(built, &names) || error_file(error, "read directory", built);

    vec_each (name, &names) {
        const char *place = path_join(&arena, directory, *name);

        if (ok && ((rename(place, arena_format(&arena, "%s/%s.old", built, *name)) != 0 &&
                    errno != ENOENT) ||
                   rename(path_join(&arena, built, *name), place) != 0))
            ok = error_file(error, "replace directory", place);
    }
    args_free(&names);
    arena_free(&arena);
    return ok && manifest_write(manifest, directory, error) &&
           (remove_databases(directory, manifest) ||
            error_file(error, "remove earlier databases from", directory)) &&
           sync_stage(directory, error);
}

void stage_directory_abandon(const char *directory)
{
    Manifest manifest = {0};
    Error unfinished = {0};

    if (!manifest_read(&manifest, directory, &unfinished) && manifest.has_known_format &&
        remove_databases(directory, &(Manifest){0}))
        unlink(path_join(&manifest.arena, directory, STAGE_MANIFEST));
    error_clear(&unfinished);
    manifest_free(&manifest);
}
