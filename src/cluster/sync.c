#include "cluster/sync.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/sql.h"
#include "base/tree.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "io/capture.h"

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
    struct utsname kernel;
    bool ok = fd >= 0 && uname(&kernel) == 0 && sync_is_reliable_on(kernel.release) &&
              fstatfs(fd, &system) == 0 && is_local(&system) && syncfs(fd) == 0;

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
    bool ok = file_list(links, &tablespaces);

    for (size_t i = 0; i < lengthof(mountable); i++)
        ok = ok && sync_file_system(path_join(&arena, datadir, mountable[i]));
    vec_each (tablespace, &tablespaces)
        ok = ok && sync_file_system(path_join(&arena, links, *tablespace));
    args_free(&tablespaces);
    arena_free(&arena);
    return ok;
}

bool sync_whole_cluster(const char *bindir, const char *datadir, Error *error)
{
    char *initdb = mem_format("%s/initdb", bindir);
    Buf output = {0};
    bool ok = sync_cluster(datadir) ||
              capture_program((char *[]){initdb, "--sync-only", (char *)datadir, NULL}, NULL,
                              &output, error);

    buf_free(&output);
    free(initdb);
    return ok;
}

static bool sync_entry(void *error, const TreeEntry *entry)
{
    return file_sync(entry->path, error);
}

bool sync_tree(const char *root, Error *error)
{
    return sync_file_system(root) || tree_walk(root, sync_entry, error) ||
           (!error_is_set(error) && error_file(error, "read directory", root));
}

/* What the entries of a directory are. */
typedef enum Contents {
    CONTENTS_OF_DATADIR,
    CONTENTS_DATABASES,
    CONTENTS_RELATIONS,
    CONTENTS_OTHER,
} Contents;

typedef struct Place {
    const char *path;
    Contents contents; /* if it is a directory */
} Place;

typedef VEC(Place) Places;

/* This goes by the name alone, since a database may have a million files. */
static bool is_passed_over(Contents contents, const char *name)
{
    if (contents == CONTENTS_OF_DATADIR)
        return !datadir_is_servers_own(name) || text_is(name, "pg_tblspc");
    if (contents == CONTENTS_RELATIONS && strtoull(name, NULL, 10) >= FIRST_USER_OID)
        return true;
    return name[0] == '.' || text_is(name, "lost+found") || text_is(name, path_name(CONTROL_FILE));
}

static Contents contents_below(Contents contents, const char *name)
{
    if (contents == CONTENTS_OF_DATADIR && text_is(name, "base"))
        return CONTENTS_DATABASES;
    return contents == CONTENTS_DATABASES ? CONTENTS_RELATIONS : CONTENTS_OTHER;
}

static bool add_entries(Places *places, Place parent, Arena *arena, Error *error)
{
    DIR *directory = opendir(parent.path);
    const struct dirent *entry;

    if (directory == NULL)
        return error_file(error, "open directory", parent.path);
    for (errno = 0; (entry = readdir(directory)) != NULL; errno = 0)
        if (!is_passed_over(parent.contents, entry->d_name))
            vec_push(places, ((Place){path_join(arena, parent.path, entry->d_name),
                                      contents_below(parent.contents, entry->d_name)}));

    bool ok = errno == 0 || error_file(error, "read directory", parent.path);
    closedir(directory);
    return ok;
}

bool sync_server_writes(const char *datadir, time_t since, Error *error)
{
    Arena arena = {0};
    Args tablespaces = {0};
    Places places = {0};
    bool ok = true;

    vec_push(&places, ((Place){datadir, CONTENTS_OF_DATADIR}));
    datadir_list_tablespaces(datadir, datadir_major(datadir), &tablespaces);
    vec_each (tablespace, &tablespaces)
        vec_push(&places, ((Place){*tablespace, CONTENTS_DATABASES}));
    while (ok && places.count > 0) {
        Place place = places.items[--places.count];
        struct stat status;

        if (stat(place.path, &status) != 0)
            ok = errno == ENOENT || error_file(error, "stat file", place.path);
        else
            ok = (!S_ISDIR(status.st_mode) || add_entries(&places, place, &arena, error)) &&
                 (status.st_mtime < since || file_sync(place.path, error));
    }
    ok = ok && file_sync(path_join(&arena, datadir, CONTROL_FILE), error);
    free(places.items);
    args_free(&tablespaces);
    arena_free(&arena);
    return ok;
}
