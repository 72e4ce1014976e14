/* Reads and overwrites the records in a directory of WAL segments that no server is using. */
#ifndef COPY_WAL_STREAM_H
#define COPY_WAL_STREAM_H

#include "base/error.h"

/* Set the first five, and the rest to zero. */
typedef struct WalStream {
    const char *directory;
    uint64_t segment_bytes;
    uint64_t page_bytes;
    uint32_t first_timeline;
    uint32_t last_timeline;

    uint64_t number; /* of the segment in "bytes" */
    char *path;      /* its file, or NULL if none is loaded */
    Buf bytes;
    bool changed;
} WalStream;

/*
 * The file of a segment in a directory, which the caller frees; or NULL.  It is that of the latest
 * timeline that has one, since a timeline's first segment begins with a copy of its parent's.
 */
char *wal_stream_find_segment(const WalStream *stream, const char *directory, uint64_t number);

/* Where a record begins if the one before it ends at that position. */
uint64_t wal_stream_next_record(const WalStream *stream, uint64_t end);

/* The position after so many bytes of a record, with the headers of pages passed over. */
uint64_t wal_stream_advance(const WalStream *stream, uint64_t position, uint64_t length);

/* Both fail at a page that does not belong at its position, as that of a recycled segment. */
bool wal_stream_read(WalStream *stream, uint64_t position, void *bytes, size_t length,
                     Error *error) MUST_CHECK;

/* NULL stands for zeroes. */
bool wal_stream_write(WalStream *stream, uint64_t position, const void *bytes, size_t length,
                      Error *error) MUST_CHECK;

/* Ends the WAL at that position, and writes what has been changed. */
bool wal_stream_finish(WalStream *stream, uint64_t end, Error *error) MUST_CHECK;

void wal_stream_free(WalStream *stream);

#endif
