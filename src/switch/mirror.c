#include "switch/mirror.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/signals.h"

#define FILES_PER_SIGNAL_CHECK 256

typedef struct Pass {
    Mirror *mirror;
    MirrorUpdate update;
    const char *source;
    int from;
    int to;
    size_t changes;
    Error *error;
} Pass;

static bool fail(const Pass *pass, const char *verb, const char *directory, const char *name)
{
    int cause = errno;
    char *path = mem_format("%s/%s", directory, name);

    errno = cause;
    error_file(pass->error, verb, path);
    free(path);
    return false;
}

static bool copy_contents(Transfer transfer, int from, int to)
{
    ssize_t length;

    if (transfer == TRANSFER_CLONE)
        return ioctl(to, FICLONE, from) == 0;
    do
        length = transfer == TRANSFER_COPY_RANGE ? copy_file_range(from, NULL, to, NULL, INT_MAX, 0)
                                                 : sendfile(to, from, NULL, INT_MAX);
    while (length > 0);
    return length == 0;
}

static bool copy(const Pass *pass, const char *name)
{
    int from = openat(pass->from, name, O_RDONLY | O_CLOEXEC);
    int to = from < 0 ? -1 : openat(pass->to, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool ok = to >= 0 && fchmod(to, pass->mirror->mode) == 0 &&
              copy_contents(pass->mirror->transfer, from, to) &&
              (!pass->update.synced || fsync(to) == 0);
    int cause = errno;

    if (from >= 0)
        close(from);
    if (to >= 0 && close(to) != 0 && ok)
        return false;
    errno = cause;
    return ok;
}

/*
 * The link keeps its inode's number from being given to another file.  But the name may have been
 * given to another file since it was listed, and some file systems list no true numbers.
 */
static bool confirm_inode(const Pass *pass, const MirrorFile *file)
{
    struct stat status;

    return fstatat(pass->to, file->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           status.st_ino == file->identity;
}

static bool remove_file(Pass *pass, MirrorFile *file)
{
    if (!file->present)
        return true;
    file->present = false;
    pass->changes++;
    return unlinkat(pass->to, file->name, 0) == 0 || errno == ENOENT ||
           fail(pass, "remove file", pass->mirror->directory, file->name);
}

static bool make_file(Pass *pass, MirrorFile *file)
{
    bool links = pass->mirror->transfer == TRANSFER_LINK;

    file->present = links ? linkat(pass->from, file->name, pass->to, file->name, 0) == 0
                          : copy(pass, file->name);
    if (!file->present)
        return (errno == ENOENT && pass->update.ahead) ||
               fail(pass, links ? "link file" : "copy file", pass->source, file->name);
    if (links && pass->update.ahead && !confirm_inode(pass, file))
        file->identity = 0;
    return (links && ++pass->changes % FILES_PER_SIGNAL_CHECK != 0) ||
           (pass->changes += !links, signals_check(pass->error));
}

static MirrorFile *find_file(Mirror *mirror, const char *name)
{
    uint32_t index = map_get(&mirror->by_name, span_of(name));

    if (index == MAP_NONE) {
        index = *map_slot(&mirror->by_name, span_of(name)) = (uint32_t)mirror->files.count;
        vec_push(&mirror->files,
                 ((MirrorFile){.name = map_intern(&mirror->by_name, span_of(name))}));
    }
    return &mirror->files.items[index];
}

/* A name alone proves nothing, because the server may replace a file under the same name. */
static bool take_entry(Pass *pass, const struct dirent *entry)
{
    MirrorFile *file = find_file(pass->mirror, entry->d_name);
    uint64_t identity = entry->d_ino;

    if (pass->mirror->transfer != TRANSFER_LINK) {
        char *path = mem_format("%s/%s", pass->source, entry->d_name);

        identity = file_stamp(path);
        free(path);
    }
    file->wanted = true;
    if (file->present && identity != 0 && identity == file->identity)
        return true;
    file->identity = identity;
    return remove_file(pass, file) && make_file(pass, file);
}

static bool take_entries(Pass *pass, DIR *stream)
{
    const MirrorUpdate *update = &pass->update;
    const struct dirent *entry;

    pass->from = dirfd(stream);
    while (errno = 0, (entry = readdir(stream)) != NULL)
        if (entry->d_name[0] != '.' && entry->d_type != DT_DIR &&
            (update->wants == NULL || update->wants(update->context, entry->d_name)) &&
            !take_entry(pass, entry))
            return false;
    return errno == 0 || error_file(pass->error, "read directory", pass->source);
}

bool mirror_update(Mirror *mirror, const char *source, MirrorUpdate update, Error *error)
{
    Pass pass = {.mirror = mirror,
                 .update = update,
                 .source = source,
                 .to = open(mirror->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                 .error = error};

    if (pass.to < 0)
        return error_file(error, "open directory", mirror->directory);

    DIR *stream = opendir(source);
    bool ok = stream != NULL ? take_entries(&pass, stream)
                             : errno == ENOENT || error_file(error, "open directory", source);
    vec_each (file, &mirror->files) {
        ok = ok && (file->wanted || remove_file(&pass, file));
        file->wanted = false;
    }
    ok = ok && (!update.synced || pass.changes == 0 || fsync(pass.to) == 0 ||
                error_file(error, "sync directory", mirror->directory));
    if (stream != NULL)
        closedir(stream);
    close(pass.to);
    return ok;
}

void mirror_disown(Mirror *mirror, const char *name)
{
    find_file(mirror, name)->present = false;
}

void mirror_free(Mirror *mirror)
{
    free(mirror->files.items);
    map_free(&mirror->by_name);
}
