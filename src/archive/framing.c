#include "archive/framing.h"

#include <string.h>

#define BLOCK_DATA 1
#define BLOCK_OBJECTS 3

Framing framing_start(int int_size, uint64_t offset, bool at_object)
{
    return (Framing){.int_size = (size_t)int_size,
                     .offset = offset,
                     .state = at_object ? EXPECT_OID : EXPECT_BLOCK,
                     .has_objects = at_object};
}

static Span consume(Framing *framing, Span *input, size_t most)
{
    Span taken = {input->start, MIN_OF(most, input->length)};

    *input = (Span){input->start + taken.length, input->length - taken.length};
    framing->offset += taken.length;
    return taken;
}

static Frame damaged(uint64_t offset, const char *complaint)
{
    return (Frame){.type = FRAME_DAMAGED, .offset = offset, .complaint = complaint};
}

/* pg_dump writes an OID as a signed integer, so one of 2^31 or more is negative here. */
static Frame after_integer(Framing *framing)
{
    uint64_t offset = framing->offset - framing->int_size - 1;
    uint64_t magnitude = 0;
    bool negative = framing->partial[0] != 0;

    for (size_t i = framing->int_size; i > 0; i--)
        magnitude = magnitude << 8 | framing->partial[i];
    framing->partial_length = 0;
    if (framing->partial[0] > 1 || magnitude > (uint64_t)INT32_MAX + negative ||
        (negative && framing->state != EXPECT_OID))
        return damaged(offset, "invalid number in the data");

    uint32_t number = negative ? 0U - (uint32_t)magnitude : (uint32_t)magnitude;
    switch (framing->state) {
    case EXPECT_ID:
        framing->state = framing->has_objects ? EXPECT_OID : EXPECT_LENGTH;
        return (Frame){.type = FRAME_BLOCK, .offset = offset - 1, .number = number};
    case EXPECT_OID:
        framing->state = number ? EXPECT_LENGTH : EXPECT_BLOCK;
        return (Frame){
            .type = number ? FRAME_OBJECT : FRAME_BLOCK_END, .offset = offset, .number = number};
    default:
        framing->left = number;
        framing->state = number ? EXPECT_BYTES : framing->has_objects ? EXPECT_OID : EXPECT_BLOCK;
        return (Frame){.type = number                 ? FRAME_NEED_INPUT
                               : framing->has_objects ? FRAME_STREAM_END
                                                      : FRAME_BLOCK_END,
                       .offset = offset};
    }
}

Frame framing_next(Framing *framing, Span *input)
{
    while (input->length > 0) {
        uint64_t offset = framing->offset;

        if (framing->state == EXPECT_BYTES) {
            Span bytes = consume(framing, input, framing->left);

            framing->left -= (uint32_t)bytes.length;
            framing->state = framing->left > 0 ? EXPECT_BYTES : EXPECT_LENGTH;
            return (Frame){.type = FRAME_BYTES, .offset = offset, .bytes = bytes};
        }
        if (framing->state == EXPECT_BLOCK) {
            char type = consume(framing, input, 1).start[0];

            if (type != BLOCK_DATA && type != BLOCK_OBJECTS)
                return damaged(offset, "unknown type of data block");
            framing->has_objects = type == BLOCK_OBJECTS;
            framing->state = EXPECT_ID;
            continue;
        }

        Span part = consume(framing, input, framing->int_size + 1 - framing->partial_length);
        memcpy(framing->partial + framing->partial_length, part.start, part.length);
        framing->partial_length += part.length;
        if (framing->partial_length > framing->int_size) {
            Frame frame = after_integer(framing);

            if (frame.type != FRAME_NEED_INPUT)
                return frame;
        }
    }
    return (Frame){.type = FRAME_NEED_INPUT, .offset = framing->offset};
}
