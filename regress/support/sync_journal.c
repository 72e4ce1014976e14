/*
 * Preloaded by tests.  Whenever a process asks for something under SYNC_ROOT to be made durable,
 * this adds what that request covers to the file SYNC_JOURNAL, which power.py reads.
 *
 * The journal is a series of lines, of which some are followed by LENGTH bytes:
 *
 *   file INODE SIZE LENGTH       the contents, without the zeroes at their end
 *   directory INODE              starts a listing
 *   entry INODE MODE LENGTH      a name in it, a zero byte, and the target of a symbolic link
 *   synced LENGTH                ends a request, and names it
 *
 * INODE is the time of birth and the number, since a number may be used again.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define OPEN_DIRECTORIES 16
#define BLOCK 512

static _Thread_local FILE *journal;
static _Thread_local struct timespec last_whole_sync;

static bool look_at(int directory, const char *name, struct statx *status)
{
    return statx(directory, name, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH,
                 STATX_BASIC_STATS | STATX_BTIME, status) == 0;
}

static void begin_line(const char *kind, const struct statx *status)
{
    (void)fprintf(journal, "%s %012lld.%09u.%llu", kind, status->stx_btime.tv_sec,
                  status->stx_btime.tv_nsec, status->stx_ino);
}

static void add_file(int fd, const struct statx *status)
{
    static const char zeroes[BLOCK];
    char *bytes = malloc(status->stx_size + 1);
    ssize_t size = bytes ? pread(fd, bytes, status->stx_size, 0) : -1;

    if (size < 0)
        abort();

    size_t length = (size_t)size;
    while (length >= BLOCK && memcmp(bytes + length - BLOCK, zeroes, BLOCK) == 0)
        length -= BLOCK;
    begin_line("file", status);
    (void)fprintf(journal, " %zd %zu\n", size, length);
    (void)fwrite(bytes, 1, length, journal);
    free(bytes);
}

static void add_listing(const char *path, const struct statx *status)
{
    DIR *directory = opendir(path);
    const struct dirent *entry;
    struct statx child;
    char target[PATH_MAX];

    if (directory == NULL)
        return;
    begin_line("directory", status);
    (void)fputc('\n', journal);
    while ((entry = readdir(directory)) != NULL) {
        const char *name = entry->d_name;

        if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
            !look_at(dirfd(directory), name, &child))
            continue;

        ssize_t length = readlinkat(dirfd(directory), name, target, sizeof(target));
        if (length < 0)
            length = 0;
        begin_line("entry", &child);
        (void)fprintf(journal, " %u %zu\n%s%c%.*s", child.stx_mode,
                      strlen(name) + 1 + (size_t)length, name, '\0', (int)length, target);
    }
    closedir(directory);
}

/* The caller's own descriptor may be open only for writing, so the file is opened again. */
static void add_path(const char *path)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct statx status;

    if (fd < 0)
        return;
    if (look_at(fd, "", &status)) {
        if (S_ISDIR(status.stx_mode))
            add_listing(path, &status);
        else if (S_ISREG(status.stx_mode))
            add_file(fd, &status);
    }
    close(fd);
}

static int visit(const char *path, const struct stat *status, int type, struct FTW *place)
{
    bool is_recorded = status->st_ctim.tv_sec == last_whole_sync.tv_sec
                           ? status->st_ctim.tv_nsec < last_whole_sync.tv_nsec
                           : status->st_ctim.tv_sec < last_whole_sync.tv_sec;

    if (type == FTW_D || (type == FTW_F && !is_recorded))
        add_path(path);
    return 0;
}

/* To keep the journal small, the time of a file beside it tells what has not changed since. */
static void add_tree(const char *root, const char *file)
{
    char stamp[PATH_MAX];
    struct stat status;

    (void)snprintf(stamp, sizeof(stamp), "%s.stamp", file);
    last_whole_sync = stat(stamp, &status) == 0 ? status.st_mtim : (struct timespec){0};
    unlink(stamp);
    if (mknod(stamp, S_IFREG | 0600, 0) != 0)
        abort();
    nftw(root, visit, OPEN_DIRECTORIES, FTW_PHYS);
}

/* A journal with a gap would blame the program under test, so any trouble ends the process. */
static void record(int fd, bool whole_file_system)
{
    const char *root = getenv("SYNC_ROOT");
    const char *file = getenv("SYNC_JOURNAL");
    char link[PATH_MAX];
    char path[PATH_MAX] = "";
    int cause = errno;

    (void)snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (root != NULL && file != NULL && readlink(link, path, sizeof(path) - 1) > 0 &&
        strncmp(path, root, strlen(root)) == 0) {
        const char *name = whole_file_system ? "the file system" : path;

        journal = fopen(file, "ae");
        if (journal == NULL)
            abort();
        while (flock(fileno(journal), LOCK_EX) != 0)
            if (errno != EINTR)
                abort();
        if (whole_file_system)
            add_tree(root, file);
        else
            add_path(link);
        (void)fprintf(journal, "synced %zu\n%s", strlen(name), name);
        if (ferror(journal) || fclose(journal) != 0)
            abort();
    }
    errno = cause;
}

static int after_sync(long result, int fd, bool whole_file_system)
{
    if (result == 0)
        record(fd, whole_file_system);
    return (int)result;
}

int fsync(int fd)
{
    return after_sync(syscall(SYS_fsync, fd), fd, false);
}

int fdatasync(int fildes)
{
    return after_sync(syscall(SYS_fdatasync, fildes), fildes, false);
}

int syncfs(int fd)
{
    return after_sync(syscall(SYS_syncfs, fd), fd, true);
}

/* O_SYNC includes the bit of O_DSYNC.  Such a write counts as a sync of its whole file. */
static ssize_t after_write(long result, int fd)
{
    if (result > 0 && (fcntl(fd, F_GETFL) & O_DSYNC) != 0)
        record(fd, false);
    return result;
}

ssize_t write(int fd, const void *buf, size_t n)
{
    return after_write(syscall(SYS_write, fd, buf, n), fd);
}

ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    return after_write(syscall(SYS_pwrite64, fd, buf, n, offset), fd);
}

ssize_t pwritev(int fd, const struct iovec *iovec, int count, off_t offset)
{
    return after_write(syscall(SYS_pwritev, fd, iovec, count, offset, 0), fd);
}
