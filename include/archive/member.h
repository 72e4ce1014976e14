/*
 * A file of a directory archive.  As for pg_restore, its name says how it is compressed and the
 * archive's header does not, so an operator may compress or unpack any file afterwards.
 */
#ifndef ARCHIVE_MEMBER_H
#define ARCHIVE_MEMBER_H

#include "archive/decompress.h"
#include "base/error.h"

/* All zeroes is a closed member.  It can be opened again and again, until a call has failed. */
typedef struct Member {
    Buf path; /* of the file that was opened last */
    bool is_open;
    bool misnamed;  /* it ends in ".gz" and is not gzip's, so it is read as it stands */
    bool frameless; /* it ends in ".lz4" or ".zst", and is empty */

    int fd;
    struct gzFile_s *gzip; /* owns the descriptor; or NULL */
    ArchiveCompression method;
    Decompressor *decompressor;
    Buf window;
    Span unread;
    bool output_pending;
} Member;

/* Every error names the file. */
bool member_open(Member *member, const char *directory, const char *name, Error *error) MUST_CHECK;

/* Appends at most "room" bytes, perhaps none, and closes the member at its end. */
bool member_read(Member *member, Buf *out, size_t room, Error *error) MUST_CHECK;

/* Leaves it all zeroes. */
void member_free(Member *member);

/* Reads the file to its end, to see that it can be. */
bool member_check(const char *directory, const char *name, Error *error) MUST_CHECK;

/* Sets the path, with the suffix that the file has.  False if it is missing. */
bool member_find(const char *directory, const char *name, Buf *path);

/* As stored; 0 if the file is missing. */
uint64_t member_size(const char *directory, const char *name);

#endif
