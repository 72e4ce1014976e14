#include "upgrade/sync.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/file.h"

/* Before Linux 5.8, syncfs() reports success even if a write has failed. */
static bool kernel_reports_errors(void)
{
    struct utsname system;
    char *end;

    if (uname(&system) != 0)
        return false;

    long major = strtol(system.release, &end, 10);
    return major > 5 || (major == 5 && *end == '.' && strtol(end + 1, NULL, 10) >= 8);
}

/* On others, such as FUSE and network file systems, syncfs() need not reach the disk. */
static bool is_local(const struct statfs *system)
{
    unsigned type = (unsigned)system->f_type;

    return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
           type == TMPFS_MAGIC;
}

static bool sync_file_system(const char *directory)
{
    int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct statfs system;
    bool ok = fd >= 0 && fstatfs(fd, &system) == 0 && is_local(&system) && syncfs(fd) == 0;

    if (fd >= 0)
        close(fd);
    return ok;
}

bool sync_cluster(const char *datadir)
{
    static const char *const mountable[] = {".", "base", "pg_wal"};
    Arena arena = {0};
    Args tablespaces = {0};
    const char *links = path_join(&arena, datadir, "pg_tblspc");
    bool ok = kernel_reports_errors() && file_list(links, &tablespaces);

    for (size_t i = 0; i < lengthof(mountable); i++)
        ok = ok && sync_file_system(path_join(&arena, datadir, mountable[i]));
    vec_each (tablespace, &tablespaces)
        ok = ok && sync_file_system(path_join(&arena, links, *tablespace));
    args_free(&tablespaces);
    arena_free(&arena);
    return ok;
}
