#include "data/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"

#define READ_BYTES ((size_t)256 * 1024)

/* Stands for "released" in an extent that is still arriving, as after a failure. */
#define ABANDONED UINT64_MAX

int spool_create_file(Error *error)
{
    const char *directory = text_is_empty(getenv("TMPDIR")) ? "/tmp" : getenv("TMPDIR");
    char *path = mem_format("%s/pg_hoist.XXXXXX", directory);
    int fd = mkostemp(path, O_CLOEXEC);

    if (fd < 0)
        error_file(error, "create a spool file in", directory);
    if (fd >= 0 && unlink(path) != 0) {
        error_file(error, "remove file", path);
        close(fd);
        fd = -1;
    }
    free(path);
    return fd;
}

/* A file system without holes keeps the space until the end, which is slow but not wrong. */
static void punch(const Spool *spool, uint64_t start, uint64_t end)
{
    if (end > start)
        (void)!fallocate(spool->blocks->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                         (off_t)start, (off_t)(end - start));
}

/* A hole frees only whole pages.  Those that small blocks share are freed here, from the front. */
static void punch_oldest(Spool *spool)
{
    const Extent *extents = spool->blocks->extents;
    size_t before = spool->oldest;

    while (spool->oldest < spool->arrivals.count &&
           extents[spool->arrivals.items[spool->oldest]].complete &&
           extents[spool->arrivals.items[spool->oldest]].freed >=
               extents[spool->arrivals.items[spool->oldest]].end)
        spool->oldest++;
    if (spool->oldest / 64 > before / 64)
        punch(spool, 0, extents[spool->arrivals.items[spool->oldest - 1]].end);
}

static void on_alloc(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer)
{
    *buffer = uv_buf_init(((Spool *)handle->data)->buffer, READ_BYTES);
}

static void on_read(uv_stream_t *stream, ssize_t length, const uv_buf_t *buffer);

/*
 * Whether a load has used all that has arrived for it.  The pipe is then read even past the cap:
 * the spool may be full of a failed batch's data, which is replayed only after this load ends.
 */
static bool is_load_waiting(const Spool *spool)
{
    const Blocks *blocks = spool->blocks;
    const Extent *extent =
        blocks->current == ARCHIVE_NO_ENTRY ? NULL : &blocks->extents[blocks->current];

    return extent != NULL && extent->announced && extent->freed >= extent->end;
}

static void end(Spool *spool, Error *error)
{
    spool->ended = true;
    if (error_is_set(error))
        spool->failed(spool, error);
    error_clear(error);
}

static void regulate(Spool *spool)
{
    bool wanted = !spool->ended && (spool->held < spool->cap || is_load_waiting(spool));
    Error error = {0};
    int result = 0;

    if (wanted && !spool->reading)
        result = uv_read_start((uv_stream_t *)&spool->pipe, on_alloc, on_read);
    else if (!wanted && spool->reading)
        uv_read_stop((uv_stream_t *)&spool->pipe);
    spool->reading = wanted && result == 0;
    if (result != 0) {
        error_set(&error, "%s", uv_strerror(result));
        end(spool, &error);
    }
}

static void on_grown(Blocks *blocks, uint32_t position)
{
    Spool *spool = blocks->context;
    const Extent *extent = &blocks->extents[position];
    uint64_t *counted = &spool->counted[position];

    if (*counted == 0) {
        *counted = extent->start;
        vec_push(&spool->arrivals, position);
    }
    if (extent->freed == ABANDONED)
        punch(spool, *counted, extent->end);
    else
        spool->held += extent->end - *counted;
    *counted = extent->end;
    spool->arrived(spool, position);
}

/* Once all that is wanted has come, the rest is only read, so that the writer ends in peace. */
static void accept_bytes(Spool *spool, Span bytes)
{
    Blocks *blocks = spool->blocks;
    Error error = {0};

    if (blocks->missing == 0)
        return;

    size_t arrivals = spool->arrivals.count;
    bool was_wanted = blocks->current != ARCHIVE_NO_ENTRY;
    if (!file_write_all(blocks->fd, bytes.start, bytes.length))
        error_file(&error, "write to", "the spool file");
    if (error_is_set(&error) || !blocks_scan(blocks, bytes, &error))
        end(spool, &error);

    /* Unwanted data.  The last bytes may be the start of the next block's header. */
    if (!was_wanted && arrivals == spool->arrivals.count && spool->size > 16)
        punch(spool,
              MAX_OF(spool->size - 16,
                     arrivals ? blocks->extents[spool->arrivals.items[arrivals - 1]].end : 0),
              spool->size + bytes.length - 16);
    spool->size += bytes.length;
}

static void on_read(uv_stream_t *stream, ssize_t length, const uv_buf_t *buffer)
{
    Spool *spool = stream->data;
    Error error = {0};

    if (length > 0) {
        accept_bytes(spool, (Span){buffer->base, (size_t)length});
    } else if (length < 0) {
        if (length != UV_EOF)
            error_set(&error, "%s", uv_strerror((int)length));
        else
            (void)!blocks_check_complete(spool->blocks, &error);
        end(spool, &error);
    }
    regulate(spool);
}

void spool_start(Spool *spool, uv_loop_t *loop, int input, Span first)
{
    Blocks *blocks = spool->blocks;
    Error error = {0};

    blocks->grown = on_grown;
    blocks->context = spool;
    spool->size = blocks->archive->toc_size;
    spool->counted = mem_alloc(blocks->archive->entries.count, sizeof(uint64_t));
    spool->buffer = mem_alloc(READ_BYTES, 1);
    uv_pipe_init(loop, &spool->pipe, 0);
    spool->pipe.data = spool;

    int result = uv_pipe_open(&spool->pipe, input);
    if (result == 0 && lseek(blocks->fd, (off_t)spool->size, SEEK_SET) < 0)
        result = uv_translate_sys_error(errno);
    if (result != 0) {
        error_set(&error, "could not start to spool it: %s", uv_strerror(result));
        end(spool, &error);
        return;
    }
    accept_bytes(spool, first);
    regulate(spool);
}

void spool_release(Spool *spool, uint32_t position, uint64_t offset)
{
    Extent *extent = &spool->blocks->extents[position];
    uint64_t end = MIN_OF(offset, extent->end);

    if (extent->freed < end) {
        punch(spool, extent->freed, end);
        spool->held -= end - extent->freed;
    }
    extent->freed = MAX_OF(extent->freed, offset == ABANDONED ? offset : end);
    punch_oldest(spool);
    regulate(spool);
}

void spool_close(Spool *spool)
{
    spool->ended = true;
    regulate(spool);
    if (!uv_is_closing((uv_handle_t *)&spool->pipe))
        uv_close((uv_handle_t *)&spool->pipe, NULL);
}

void spool_free(Spool *spool)
{
    free(spool->counted);
    free(spool->arrivals.items);
    free(spool->buffer);
}
