#include "stage/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/tree.h"
#include "stage/manifest.h"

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

static bool take_over(const char *directory, Error *error)
{
    Arena arena = {0};
    Args names = {0};
    bool ok = true;

    if (manifest_is_present(directory)) {
        ok = tree_remove(path_join(&arena, directory, STAGE_SCRATCH)) ||
             error_file(error, "remove an earlier scratch cluster from", directory);
    } else if (file_list(directory, &names) && names.count == 0) {
        ok = manifest_write_unfinished(directory, error);
    } else {
        error_set(error, "directory \"%s\" is not empty, and is not a stage", directory);
        ok = error_hint(error, "Name a new or empty directory, or an earlier stage to replace.");
    }
    args_free(&names);
    arena_free(&arena);
    return ok;
}

int stage_directory_claim(const char *directory, Error *error)
{
    mkdir(directory, 0700);

    int lock = stage_directory_lock(directory, error);
    if (lock < 0 || take_over(directory, error))
        return lock;
    close(lock);
    return -1;
}

/* Removes the staged databases, and nothing that someone else may have put beside them. */
static bool remove_databases(const char *stage)
{
    Arena arena = {0};
    Args names = {0};
    bool ok = file_list(stage, &names);

    vec_each (name, &names)
        if ((*name)[strspn(*name, "0123456789")] == '\0' || text_is(*name, STAGE_SPENT))
            ok = ok && tree_remove(path_join(&arena, stage, *name));
    args_free(&names);
    arena_free(&arena);
    return ok;
}

bool stage_directory_clear(const char *directory, Error *error)
{
    return manifest_write_unfinished(directory, error) &&
           (remove_databases(directory) || error_file(error, "empty directory", directory));
}

void stage_directory_abandon(const char *directory)
{
    Manifest manifest = {0};
    Error unfinished = {0};

    if (!manifest_read(&manifest, directory, &unfinished) && remove_databases(directory))
        unlink(path_join(&manifest.arena, directory, STAGE_MANIFEST));
    error_clear(&unfinished);
    manifest_free(&manifest);
}
