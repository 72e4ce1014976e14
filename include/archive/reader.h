/*
 * Reads the header and table of contents of custom-format and directory archives 1.14 to 1.16 from
 * bytes in pieces of any size, so that a pipe serves as well as a file.  Memory follows the bytes
 * that have arrived, never a length or count that the archive claims.
 */
#ifndef ARCHIVE_READER_H
#define ARCHIVE_READER_H

#include "archive/archive.h"
#include "base/error.h"
#include "base/major.h"

typedef enum ReadStatus {
    READ_MORE,
    READ_DONE,
    READ_UNSUPPORTED, /* another format or version, which pg_restore may know */
    READ_DAMAGED,
} ReadStatus;

/* All zeroes is a reader at the start of a custom-format archive. */
typedef struct ArchiveReader {
    const char *directory; /* set this before feeding it a toc.dat */
    ReadStatus status;
    Error error; /* set with READ_UNSUPPORTED and READ_DAMAGED; names the byte offset */
    Buf pending; /* bytes not yet parsed; with READ_DONE, the first bytes of the data */

    Archive *archive;
    uint64_t offset; /* of pending's first byte */
    size_t needed;   /* no point in parsing again before so much is pending */
    bool has_header;
    uint32_t entries_left;
    IndexVec dependencies;
    Buf definition;
} ArchiveReader;

/* Bytes fed after the status has left READ_MORE are ignored. */
ReadStatus reader_feed(ArchiveReader *reader, const void *bytes, size_t length);

/* Says that no more bytes will come.  Never returns READ_MORE. */
ReadStatus reader_finish(ArchiveReader *reader);

/* Feeds a whole file, up to the end of its table of contents. */
ReadStatus reader_read_file(ArchiveReader *reader, const char *path);

/* Feeds the toc.dat of a directory archive, which may be compressed. */
ReadStatus reader_read_directory(ArchiveReader *reader, const char *path);

/*
 * The major of the pg_dump that wrote what was fed, even if that is unsupported; 0 if unknown.  A
 * version of the format that is newer than this reader gives more than any major.
 */
Major reader_dump_major(const ArchiveReader *reader);

/* After READ_DONE, hands the archive to the caller. */
Archive *reader_take(ArchiveReader *reader);

void reader_free(ArchiveReader *reader);

#endif
