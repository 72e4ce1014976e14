/* Streaming decompression of an archive's data, with zlib, liblz4 and libzstd. */
#ifndef ARCHIVE_DECOMPRESS_H
#define ARCHIVE_DECOMPRESS_H

#include "archive/archive.h"

typedef struct Decompressor Decompressor;

Decompressor *decompressor_create(ArchiveCompression method) NEVER_NULL;
void decompressor_free(Decompressor *decompressor);

/*
 * Consumes input and appends at most "room" bytes, so that no input can make it run away.  If it
 * appends exactly that many, call it again, even with no input.  Returns NULL, or what is wrong.
 */
const char *decompressor_run(Decompressor *decompressor, Span *input, Buf *out,
                             size_t room) MUST_CHECK;

/* Gets ready for the next stream.  Returns NULL, or what is wrong with the end of this one. */
const char *decompressor_end_stream(Decompressor *decompressor) MUST_CHECK;

#endif
