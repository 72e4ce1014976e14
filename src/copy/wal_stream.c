#include "copy/wal_stream.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

/* A page's header, which has the page's own position.  That of a segment's first page is longer. */
#define SHORT_HEADER 24
#define LONG_HEADER 40
#define ADDRESS_OFFSET 8
#define ALIGNMENT 8

char *wal_stream_find_segment(const WalStream *stream, const char *directory, uint64_t number)
{
    uint64_t per_name = ((uint64_t)1 << 32) / stream->segment_bytes;

    for (uint32_t timeline = stream->last_timeline; timeline >= stream->first_timeline;
         timeline--) {
        char *path = mem_format("%s/%08" PRIX32 "%08" PRIX64 "%08" PRIX64, directory, timeline,
                                number / per_name, number % per_name);

        if (file_exists(path))
            return path;
        free(path);
    }
    return NULL;
}

static uint64_t past_header(const WalStream *stream, uint64_t position)
{
    if (position % stream->page_bytes != 0)
        return position;
    return position + (position % stream->segment_bytes == 0 ? LONG_HEADER : SHORT_HEADER);
}

uint64_t wal_stream_next_record(const WalStream *stream, uint64_t end)
{
    return past_header(stream, (end + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
}

static uint64_t left_in_page(const WalStream *stream, uint64_t position)
{
    return stream->page_bytes - position % stream->page_bytes;
}

uint64_t wal_stream_advance(const WalStream *stream, uint64_t position, uint64_t length)
{
    while (length > 0) {
        position = past_header(stream, position);

        uint64_t part = MIN_OF(length, left_in_page(stream, position));
        position += part;
        length -= part;
    }
    return position;
}

static bool save(WalStream *stream, Error *error)
{
    bool ok = !stream->changed || file_replace(stream->path, buf_span(&stream->bytes), 0600, error);

    stream->changed = false;
    return ok;
}

static bool load(WalStream *stream, uint64_t number, Error *error)
{
    if (stream->path != NULL && stream->number == number)
        return true;
    if (!save(stream, error))
        return false;
    free(stream->path);
    buf_truncate(&stream->bytes, 0);
    stream->number = number;
    stream->path = wal_stream_find_segment(stream, stream->directory, number);
    return (stream->path != NULL && file_read(stream->path, &stream->bytes) &&
            stream->bytes.length == stream->segment_bytes) ||
           error_set(error, "a WAL segment was removed before it could be copied");
}

/* Moves past a page's header if need be.  Returns the byte at that position, or NULL. */
static char *locate(WalStream *stream, uint64_t *position, Error *error)
{
    uint64_t page = *position - *position % stream->page_bytes;
    uint64_t address;

    if (!load(stream, page / stream->segment_bytes, error))
        return NULL;
    memcpy(&address, stream->bytes.data + page % stream->segment_bytes + ADDRESS_OFFSET,
           sizeof(address));
    if (address != page) {
        error_set(error, "a WAL segment was recycled before it could be copied");
        return NULL;
    }
    *position = past_header(stream, *position);
    return stream->bytes.data + *position % stream->segment_bytes;
}

bool wal_stream_read(WalStream *stream, uint64_t position, void *bytes, size_t length, Error *error)
{
    for (size_t done = 0, part; done < length; done += part, position += part) {
        const char *source = locate(stream, &position, error);

        if (source == NULL)
            return false;
        part = MIN_OF(length - done, left_in_page(stream, position));
        memcpy((char *)bytes + done, source, part);
    }
    return true;
}

bool wal_stream_write(WalStream *stream, uint64_t position, const void *bytes, size_t length,
                      Error *error)
{
    for (size_t done = 0, part; done < length; done += part, position += part) {
        char *target = locate(stream, &position, error);

        if (target == NULL)
            return false;
        part = MIN_OF(length - done, left_in_page(stream, position));
        if (bytes != NULL)
            memcpy(target, (const char *)bytes + done, part);
        else
            memset(target, 0, part);
        stream->changed = true;
    }
    return true;
}

/* What follows the end has not been filtered, so recovery must not find any of it. */
bool wal_stream_finish(WalStream *stream, uint64_t end, Error *error)
{
    uint64_t offset = end % stream->segment_bytes;

    if (offset != 0) {
        if (!load(stream, end / stream->segment_bytes, error))
            return false;
        memset(stream->bytes.data + offset, 0, stream->segment_bytes - offset);
        stream->changed = true;
    }

    bool ok = save(stream, error);
    char *later;
    for (uint64_t number = end / stream->segment_bytes + (offset != 0);
         ok && (later = wal_stream_find_segment(stream, stream->directory, number)) != NULL;
         number++) {
        ok = unlink(later) == 0 || error_file(error, "remove file", later);
        free(later);
    }
    return ok;
}

void wal_stream_free(WalStream *stream)
{
    free(stream->path);
    buf_free(&stream->bytes);
}
