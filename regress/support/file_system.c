/*
 * Preloaded by tests.  With SYNC_LOG set, each fsync() adds the path of its file to that log.  With
 * NO_BIRTH_TIMES set, the file system seems to keep none.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int fd)
{
    const char *log = getenv("SYNC_LOG");
    int out = log ? open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644) : -1;
    char link[PATH_MAX];
    char path[PATH_MAX] = "";

    if (out >= 0) {
        (void)snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
        if (readlink(link, path, sizeof(path) - 1) > 0)
            dprintf(out, "%s\n", path);
        close(out);
    }
    return (int)syscall(SYS_fsync, fd);
}

int statx(int dirfd, const char *path, int flags, unsigned mask, struct statx *buf)
{
    int result = (int)syscall(SYS_statx, dirfd, path, flags, mask, buf);

    if (result == 0 && getenv("NO_BIRTH_TIMES") != NULL) {
        buf->stx_mask &= ~STATX_BTIME;
        buf->stx_btime = (struct statx_timestamp){0};
    }
    return result;
}
