#include "base/file.h"
#include "base/clock.h"
#include "base/path.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

/* Some file systems keep whole seconds, and a write takes a moment after it has set the time. */
#define RECENT_SECONDS 2

bool file_write_all(int fd, const void *bytes, size_t length)
{
    const char *next = bytes;

    while (length > 0) {
        ssize_t written = write(fd, next, length);

        if (written >= 0) {
            next += written;
            length -= (size_t)written;
        } else if (errno == EAGAIN) {
            /* An inherited descriptor may be non-blocking. */
            (void)poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

bool file_read(const char *path, Buf *out)
{
    return file_read_from(path, 0, out);
}

bool file_read_from(const char *path, uint64_t offset, Buf *out)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    char chunk[16384];
    ssize_t length;

    if (fd < 0)
        return false;
    if (offset > 0)
        lseek(fd, (off_t)offset, SEEK_SET);
    while ((length = read(fd, chunk, sizeof(chunk))) > 0)
        buf_add(out, chunk, (size_t)length);

    int cause = errno;
    close(fd);
    errno = cause;
    return length == 0;
}

bool file_read_in(const char *directory, const char *name, Buf *out)
{
    char *path = mem_format("%s/%s", directory, name);
    bool ok = file_read(path, out);

    free(path);
    return ok;
}

bool file_sync(const char *path, Error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool ok = (fd >= 0 && (fsync(fd) == 0 || errno == EINVAL)) || error_file(error, "sync", path);

    if (fd >= 0)
        close(fd);
    return ok;
}

/* Both names are in one directory, so one sync covers them. */
bool file_rename_durably(const char *from, const char *to, Error *error)
{
    if (rename(from, to) != 0)
        return error_file(error, "rename", from);

    Arena arena = {0};
    bool ok = file_sync(path_directory(&arena, to), error);

    arena_free(&arena);
    return ok;
}

bool file_rename_durably_in(const char *directory, const char *from, const char *to, Error *error)
{
    Arena arena = {0};
    bool ok = file_rename_durably(path_join(&arena, directory, from),
                                  path_join(&arena, directory, to), error);

    arena_free(&arena);
    return ok;
}

static bool replace(const char *path, Span content, unsigned mode, bool durably, Error *error)
{
    char *temporary = mem_format("%s.%ld.tmp", path, (long)getpid());
    int fd = open(temporary, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);
    bool ok = fd >= 0 && file_write_all(fd, content.start, content.length) &&
              (!durably || fsync(fd) == 0);

    if (fd >= 0 && close(fd) != 0)
        ok = false;
    if (!ok ||
        (durably ? !file_rename_durably(temporary, path, error) : rename(temporary, path) != 0)) {
        ok = error_file(error, "write file", path);
        unlink(temporary);
    }
    free(temporary);
    return ok;
}

bool file_replace(const char *path, Span content, unsigned mode, Error *error)
{
    return replace(path, content, mode, false, error);
}

bool file_replace_in(const char *directory, const char *name, Span content, unsigned mode,
                     Error *error)
{
    char *path = mem_format("%s/%s", directory, name);
    bool ok = file_replace(path, content, mode, error);

    free(path);
    return ok;
}

bool file_replace_durably(const char *path, Span content, unsigned mode, Error *error)
{
    return replace(path, content, mode, true, error);
}

void file_append(const char *path, Span content)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

    if (fd >= 0) {
        (void)!file_write_all(fd, content.start, content.length);
        close(fd);
    }
}

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool file_exists_in(const char *directory, const char *name)
{
    char *path = mem_format("%s/%s", directory, name);
    bool found = file_exists(path);

    free(path);
    return found;
}

bool file_is_same(const char *one, const char *other)
{
    struct stat first;
    struct stat second;

    return stat(one, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

uint64_t file_size(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
}

uint64_t file_stamp(const char *path)
{
    struct stat status;

    if (stat(path, &status) != 0 || status.st_ctime + RECENT_SECONDS >= time(NULL))
        return 0;

    int64_t facts[] = {(int64_t)status.st_ino, status.st_size, status.st_ctim.tv_sec,
                       status.st_ctim.tv_nsec};
    return XXH3_64bits(facts, sizeof(facts)) | 1;
}

void file_await_stamps(void)
{
    for (time_t start = time(NULL); start + RECENT_SECONDS >= time(NULL);)
        clock_sleep(0.05);
}

unsigned file_mode(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 ? status.st_mode & 0777 : 0;
}

uint64_t file_free_space(const char *path)
{
    struct statvfs space;

    return statvfs(path, &space) == 0 ? (uint64_t)space.f_bavail * space.f_frsize : UINT64_MAX;
}

bool file_make_directories(const char *path, unsigned mode, Error *error)
{
    char *part = mem_format("%s/", path);
    bool ok = true;

    for (char *slash = part; ok && (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
        *slash = '\0';
        ok = file_exists(part) || mkdir(part, mode) == 0 ||
             error_file(error, "create directory", part);
    }
    free(part);
    return ok;
}

bool file_copy(const char *from, const char *to, Error *error)
{
    int source = open(from, O_RDONLY | O_CLOEXEC);
    int target = source < 0 ? -1 : open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    ssize_t length = -1;

    while (target >= 0 && (length = sendfile(target, source, NULL, INT_MAX)) > 0)
        continue;

    bool ok = length == 0 || error_file(error, "copy file", from);
    if (target >= 0 && close(target) != 0)
        ok = error_file(error, "write file", to);
    if (source >= 0)
        close(source);
    return ok;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

bool file_list(const char *directory, Args *names)
{
    DIR *stream = opendir(directory);
    const struct dirent *entry;

    if (stream == NULL)
        return false;
    while (errno = 0, (entry = readdir(stream)) != NULL)
        if (!text_is(entry->d_name, ".") && !text_is(entry->d_name, ".."))
            args_add(names, entry->d_name);

    int cause = errno;
    closedir(stream);
    if (names->count > 1)
        qsort(names->items, names->count, sizeof(*names->items), compare_names);
    errno = cause;
    return cause == 0;
}

bool file_check_vacant(const char *directory, Error *error)
{
    Args names = {0};
    bool vacant = !file_list(directory, &names) || names.count == 0;

    args_free(&names);
    return vacant || error_set(error, "directory \"%s\" exists and is not empty", directory);
}
