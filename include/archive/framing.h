/*
 * The framing of an archive's data, parsed from bytes in pieces of any size.
 *
 * A table's block is one stream of chunks.  A block of large objects is a stream for each.
 */
#ifndef ARCHIVE_FRAMING_H
#define ARCHIVE_FRAMING_H

#include "base/buf.h"

typedef enum FrameType {
    FRAME_NEED_INPUT,
    FRAME_BLOCK,  /* "number" is its dump id */
    FRAME_OBJECT, /* "number" is its OID */
    FRAME_BYTES,
    FRAME_STREAM_END, /* of a large object */
    FRAME_BLOCK_END,
    FRAME_DAMAGED,
} FrameType;

typedef struct Frame {
    FrameType type;
    uint64_t offset; /* where it begins in the archive */
    uint32_t number;
    Span bytes;            /* part of the input */
    const char *complaint; /* with FRAME_DAMAGED */
} Frame;

typedef enum FramingState {
    EXPECT_BLOCK,
    EXPECT_ID,
    EXPECT_OID,
    EXPECT_LENGTH,
    EXPECT_BYTES,
} FramingState;

typedef struct Framing {
    size_t int_size;
    uint64_t offset; /* of the next byte */
    FramingState state;
    bool has_objects;
    uint32_t left; /* of the current chunk */
    unsigned char partial[9];
    size_t partial_length;
} Framing;

/* Starts at a block or, with "at_object", at the OID of a large object inside one. */
Framing framing_start(int int_size, uint64_t offset, bool at_object);

/* Consumes input up to the end of the next frame. */
Frame framing_next(Framing *framing, Span *input);

#endif
