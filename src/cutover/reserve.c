#include "cutover/reserve.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/path.h"
#include "cluster/control.h"
#include "cluster/datadir.h"

/* For the lock file, the caches and the log, and for the first minutes of service. */
#define DATA_BYTES ((uint64_t)16 << 20)
#define WAL_SEGMENTS 3

/* The server itself removes a file of this name that a crash has left in either directory. */
static bool take(Reserve *reserve, char *pattern, uint64_t bytes, Error *error)
{
    int fd = mkostemp(pattern, O_CLOEXEC);

    if (fd < 0)
        return error_file(error, "create file", pattern);
    unlink(pattern);
    reserve->files[reserve->count++] = fd;

    int failure = posix_fallocate(fd, 0, (off_t)bytes);
    if (failure == 0)
        return true;
    error_set(error, "could not reserve %" PRIu64 " MB in \"%.*s\": %s", bytes >> 20,
              (int)(path_name(pattern) - pattern - 1), pattern, strerror(failure));
    error_detail(error, "The old server needs that space to start again if the disk fills.");
    return error_hint(error, "Make room on that file system.");
}

bool reserve_take(Reserve *reserve, const Cluster *old, Error *error)
{
    Control control = {0};
    Arena *arena = &control.arena;
    bool ok =
        control_read(&control, old->bindir, old->datadir, error) &&
        take(reserve, path_join(arena, old->datadir, "pg_snapshots/XXXXXX"), DATA_BYTES, error) &&
        take(reserve, path_join(arena, datadir_of_wal(arena, old->datadir), "xlogtemp.XXXXXX"),
             WAL_SEGMENTS * control.wal_segment_bytes, error);

    control_free(&control);
    return ok;
}

bool reserve_is_needed(const Reserve *reserve)
{
    struct statvfs system;
    struct stat file;

    for (size_t i = 0; i < reserve->count; i++)
        if (fstat(reserve->files[i], &file) == 0 && fstatvfs(reserve->files[i], &system) == 0 &&
            system.f_bavail * system.f_frsize < (uint64_t)file.st_size)
            return true;
    return false;
}

void reserve_release(Reserve *reserve)
{
    while (reserve->count > 0)
        close(reserve->files[--reserve->count]);
}
