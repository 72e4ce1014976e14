#include "cluster/sync.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"

/* syncfs() reports a failed write from Linux 5.8 on, but a failed journal commit only from 5.17. */
bool sync_is_reliable_on(const char *release)
{
    char *end;
    long major = strtol(release, &end, 10);

    return major > 5 || (major == 5 && *end == '.' && strtol(end + 1, NULL, 10) >= 17);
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
    struct utsname system;
    bool ok = uname(&system) == 0 && sync_is_reliable_on(system.release) &&
              file_list(links, &tablespaces);

    for (size_t i = 0; i < lengthof(mountable); i++)
        ok = ok && sync_file_system(path_join(&arena, datadir, mountable[i]));
    vec_each (tablespace, &tablespaces)
        ok = ok && sync_file_system(path_join(&arena, links, *tablespace));
    args_free(&tablespaces);
    arena_free(&arena);
    return ok;
}
