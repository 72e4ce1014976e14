#include "proof/heap.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/page.h"

#define BUFFER_BYTES ((size_t)8 * PAGE_LARGEST)

enum {
    STATUS_COMMITTED = 1,
    STATUS_ABORTED = 2,
    STATUS_BITS = 2,
    STATUS_MASK = 3
};

typedef struct Scan {
    HeapReader *reader;
    void (*visit)(void *context, HeapRow row);
    void *context;
} Scan;

static bool has_committed(HeapReader *reader, uint32_t xid)
{
    size_t per_page = reader->status.page_size * SLRU_XIDS_PER_BYTE;

    if (xid < FIRST_NORMAL_XID)
        return xid != 0;

    const char *page = slru_page(&reader->status, xid / per_page);
    unsigned byte = page ? (unsigned char)page[xid % per_page / SLRU_XIDS_PER_BYTE] : 0;
    unsigned status = byte >> (xid % SLRU_XIDS_PER_BYTE * STATUS_BITS) & STATUS_MASK;

    reader->undecided |= status != STATUS_COMMITTED && status != STATUS_ABORTED;
    return status == STATUS_COMMITTED;
}

/* A frozen row has both of the hints for its xmin. */
static bool is_inserted(HeapReader *reader, const RowHeader *header)
{
    return (header->infomask & ROW_XMIN_COMMITTED) ||
           (!(header->infomask & ROW_XMIN_INVALID) && has_committed(reader, header->xmin));
}

static bool has_deleter(const RowHeader *header)
{
    return !(header->infomask & (ROW_XMAX_INVALID | ROW_XMAX_LOCK_ONLY));
}

/*
 * No command leaves a catalog's row with an update inside a multixact, unless someone has locked
 * the row with SELECT.  That is too rare to be worth reading pg_multixact for.
 */
static bool read_row(const Scan *scan, char *start, size_t length)
{
    RowHeader header = page_row_header(start);
    HeapRow row = {.columns = start + header.columns_offset,
                   .length = length - header.columns_offset};
    size_t bitmap =
        header.infomask & ROW_HAS_NULL ? ((header.infomask2 & ROW_COLUMNS) + 7U) / 8 : 0;

    if (header.columns_offset < ROW_HEADER_BYTES + bitmap || header.columns_offset > length)
        return false;
    if (!is_inserted(scan->reader, &header))
        return true;
    if (has_deleter(&header) && (header.infomask & ROW_XMAX_IS_MULTI))
        return false;
    if (has_deleter(&header) &&
        ((header.infomask & ROW_XMAX_COMMITTED) || has_committed(scan->reader, header.xmax)))
        return true;

    row.nulls = (Span){start + ROW_HEADER_BYTES, bitmap};
    if (header.infomask & ROW_HAS_OID)
        memcpy(&row.oid, row.columns - sizeof(row.oid), sizeof(row.oid));
    else
        memcpy(&row.oid, row.columns, MIN_OF(row.length, sizeof(row.oid)));
    scan->visit(scan->context, row);
    return true;
}

static bool read_page(const Scan *scan, char *page)
{
    size_t page_size = scan->reader->status.page_size;
    size_t count = page_line_count(page, page_size);

    for (size_t i = 0; i < count; i++) {
        LinePointer line = page_line(page, i);

        if (line.state == LINE_NORMAL &&
            (line.length < ROW_HEADER_BYTES || (size_t)line.offset + line.length > page_size ||
             !read_row(scan, page + line.offset, line.length)))
            return false;
    }
    return true;
}

static bool read_segment(const Scan *scan, int fd, const char *path, uint64_t *size, Error *error)
{
    size_t page_size = scan->reader->status.page_size;
    char *buffer = scan->reader->buffer;
    ssize_t length;

    /* Like the server, this passes over a part of a page at the end. */
    for (*size = 0; (length = pread(fd, buffer, BUFFER_BYTES, (off_t)*size)) >= (ssize_t)page_size;)
        for (size_t at = 0; at + page_size <= (size_t)length; at += page_size, *size += page_size)
            if (!read_page(scan, buffer + at))
                return error_set(error, "a row in block %zu of \"%s\" cannot be judged",
                                 (size_t)(*size / page_size), path);
    return length >= 0 || error_file(error, "read file", path);
}

bool heap_scan(HeapReader *reader, const char *path, void (*visit)(void *context, HeapRow row),
               void *context, Error *error)
{
    Scan scan = {reader, visit, context};
    uint64_t size = reader->segment_bytes;
    bool ok = true;

    if (reader->buffer == NULL)
        reader->buffer = mem_alloc(BUFFER_BYTES, 1);
    reader->undecided = false;
    for (unsigned segment = 0; ok && size >= reader->segment_bytes; segment++) {
        char *name = segment == 0 ? mem_strdup(path) : mem_format("%s.%u", path, segment);
        int fd = open(name, O_RDONLY | O_CLOEXEC);

        size = 0;
        ok = fd >= 0 ? read_segment(&scan, fd, name, &size, error)
                     : (segment > 0 && errno == ENOENT) || error_file(error, "open file", name);
        if (fd >= 0)
            close(fd);
        free(name);
    }
    return ok;
}

void heap_free(HeapReader *reader)
{
    slru_free(&reader->status);
    free(reader->buffer);
    reader->buffer = NULL;
}
