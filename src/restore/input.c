#include "restore/input.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

#define TAR_HEADER_BYTES 512
#define READ_BYTES ((size_t)256 * 1024)

/* Like read(), but it waits even if whoever made the pipe left it non-blocking. */
static ssize_t read_pipe(int fd, char *buffer)
{
    for (;;) {
        ssize_t length = read(fd, buffer, READ_BYTES);

        if (length >= 0 || (errno != EINTR && errno != EAGAIN))
            return length;
        if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1) < 0 && errno != EINTR)
            return -1;
    }
}

/* After a failed read, pg_restore finds its archive cut short, and says so. */
static void copy_input(const Input *input, int to)
{
    char *buffer = mem_alloc(READ_BYTES, 1);
    bool open = file_write_all(to, input->consumed.data, input->consumed.length);
    ssize_t length;

    while (open && (length = read_pipe(input->fd, buffer)) > 0)
        open = file_write_all(to, buffer, (size_t)length);
    free(buffer);
}

/* What has been read from a pipe cannot be put back, so a child writes it, and the rest, anew. */
bool input_rewind(const Input *input)
{
    int ends[2];

    if (pipe(ends) != 0)
        return false;

    pid_t feeder = fork();
    if (feeder == 0) {
        close(ends[0]);
        close(STDOUT_FILENO);
        close(STDERR_FILENO);
        copy_input(input, ends[1]);
        _exit(EXIT_SUCCESS);
    }
    close(ends[1]);
    return feeder > 0 && dup2(ends[0], STDIN_FILENO) >= 0 && close(ends[0]) == 0;
}

/* A tar archive begins with a directory's toc.dat.  Returns 0 for anything else. */
static Major major_of_tar(Span start)
{
    ArchiveReader reader = {.directory = ""};

    if (start.length > TAR_HEADER_BYTES && text_is(start.start, "toc.dat"))
        reader_feed(&reader, start.start + TAR_HEADER_BYTES, start.length - TAR_HEADER_BYTES);

    Major major = reader_dump_major(&reader);
    reader_free(&reader);
    return major;
}

static void read_stream(Input *input, ArchiveReader *reader)
{
    char *buffer = mem_alloc(READ_BYTES, 1);

    for (off_t offset = 0; reader->status == READ_MORE;) {
        ssize_t length = input->seekable ? pread(input->fd, buffer, READ_BYTES, offset)
                                         : read_pipe(input->fd, buffer);

        if (length < 0) {
            error_set(&reader->error, "%s", strerror(errno));
            reader->status = READ_DAMAGED;
        }
        if (length <= 0)
            break;
        if (offset == 0)
            input->dump_major = major_of_tar((Span){buffer, (size_t)length});
        offset += length;
        if (!input->seekable || input->path == NULL)
            buf_add(&input->consumed, buffer, (size_t)length);
        reader_feed(reader, buffer, (size_t)length);
    }
    free(buffer);
}

ReadStatus input_read_contents(Input *input, ArchiveReader *reader)
{
    struct stat status;

    input->fd = input->path ? open(input->path, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    if (input->fd < 0 || fstat(input->fd, &status) != 0) {
        error_set(&reader->error, "%s", strerror(errno));
        return READ_DAMAGED;
    }
    input->seekable = !S_ISFIFO(status.st_mode) && !S_ISSOCK(status.st_mode);
    if (S_ISDIR(status.st_mode) && input->path != NULL) {
        reader_read_directory(reader, input->path);
    } else if (S_ISREG(status.st_mode) || !input->seekable) {
        read_stream(input, reader);
    } else {
        error_set(&reader->error, "it is neither a file nor a pipe");
        return READ_UNSUPPORTED;
    }
    input->dump_major = MAX_OF(input->dump_major, reader_dump_major(reader));
    return reader_finish(reader);
}
