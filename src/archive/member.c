#include "archive/member.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define WINDOW_BYTES ((size_t)32 * 1024)

/* In the order in which pg_restore tries them. */
static const char *const suffixes[] = {[COMPRESSION_NONE] = "",
                                       [COMPRESSION_GZIP] = ".gz",
                                       [COMPRESSION_LZ4] = ".lz4",
                                       [COMPRESSION_ZSTD] = ".zst"};

/* On failure the path is the one without a suffix, and errno has the cause. */
static bool locate(const char *directory, const char *name, Buf *path, struct stat *status)
{
    buf_truncate(path, 0);
    buf_format(path, "%s/%s", directory, name);

    size_t length = path->length;
    for (size_t i = 0; i < lengthof(suffixes); i++) {
        buf_add_text(path, suffixes[i]);
        if (stat(path->data, status) == 0)
            return true;
        if (errno != ENOENT)
            return false;
        buf_truncate(path, length);
    }
    return false;
}

static ArchiveCompression method_of(const char *path)
{
    size_t method = lengthof(suffixes) - 1;

    while (method > COMPRESSION_NONE && !text_is(strrchr(path, '.'), suffixes[method]))
        method--;
    return (ArchiveCompression)method;
}

bool member_find(const char *directory, const char *name, Buf *path)
{
    struct stat status;

    return locate(directory, name, path, &status);
}

uint64_t member_size(const char *directory, const char *name)
{
    struct stat status;
    Buf path = {0};
    bool found = locate(directory, name, &path, &status);

    buf_free(&path);
    return found ? (uint64_t)status.st_size : 0;
}

static void close_member(Member *member)
{
    if (member->gzip != NULL)
        gzclose(member->gzip);
    else if (member->is_open)
        close(member->fd);
    member->gzip = NULL;
    member->is_open = false;
}

static bool complain(const Member *member, const char *complaint, Error *error)
{
    return complaint == NULL ||
           error_set(error, "could not read file \"%s\": %s", member->path.data, complaint);
}

bool member_open(Member *member, const char *directory, const char *name, Error *error)
{
    struct stat status;

    if (!locate(directory, name, &member->path, &status))
        return error_file(error, "open file", member->path.data);

    /* A failed batch reads its files a second time, which a pipe would not survive. */
    if (!S_ISREG(status.st_mode))
        return complain(member, "it is not a regular file", error);
    member->fd = open(member->path.data, O_RDONLY | O_CLOEXEC);
    if (member->fd < 0)
        return error_file(error, "open file", member->path.data);
    member->is_open = true;
    member->misnamed = false;
    member->unread = span_of("");

    ArchiveCompression method = method_of(member->path.data);
    member->frameless =
        (method == COMPRESSION_LZ4 || method == COMPRESSION_ZSTD) && status.st_size == 0;
    if (method == COMPRESSION_GZIP) {
        member->gzip = gzdopen(member->fd, "rb");
        if (member->gzip == NULL || gzbuffer(member->gzip, WINDOW_BYTES) != 0)
            return complain(member, "out of memory", error);
        member->misnamed = gzdirect(member->gzip) != 0;
    } else if (member->decompressor == NULL || method != member->method) {
        decompressor_free(member->decompressor);
        member->decompressor = decompressor_create(method);
        member->method = method;
    }
    return true;
}

/* gzread() takes a file that is cut short for one that may yet grow.  Only gzerror() tells. */
static bool read_gzip(Member *member, Buf *out, size_t room, Error *error)
{
    int length = gzread(member->gzip, buf_reserve(out, room), (unsigned)room);
    int code;
    Span complaint = span_after_last(span_of(gzerror(member->gzip, &code)), ">: ");

    out->length += (size_t)MAX_OF(length, 0);
    out->data[out->length] = '\0';
    if (code != Z_OK)
        return complain(member, complaint.start, error);
    if (gzeof(member->gzip))
        close_member(member);
    return true;
}

bool member_read(Member *member, Buf *out, size_t room, Error *error)
{
    size_t before = out->length;

    if (member->gzip != NULL)
        return read_gzip(member, out, room, error);
    if (member->unread.length == 0 && !member->output_pending) {
        ssize_t length = read(member->fd, buf_reserve(&member->window, WINDOW_BYTES), WINDOW_BYTES);

        if (length < 0)
            return error_file(error, "read file", member->path.data);
        if (length == 0) {
            close_member(member);
            return complain(member, decompressor_end_stream(member->decompressor), error);
        }
        member->unread = (Span){member->window.data, (size_t)length};
    }

    const char *complaint = decompressor_run(member->decompressor, &member->unread, out, room);
    member->output_pending = out->length - before == room;
    return complain(member, complaint, error);
}

bool member_check(const char *directory, const char *name, Error *error)
{
    Member member = {0};
    Buf bytes = {0};
    bool ok = member_open(&member, directory, name, error);

    while (ok && member.is_open) {
        buf_truncate(&bytes, 0);
        ok = member_read(&member, &bytes, 4 * WINDOW_BYTES, error);
    }
    member_free(&member);
    buf_free(&bytes);
    return ok;
}

void member_free(Member *member)
{
    close_member(member);
    decompressor_free(member->decompressor);
    buf_free(&member->path);
    buf_free(&member->window);
    *member = (Member){0};
}
