#include "archive/decompress.h"

#define ZLIB_CONST
#include <lz4frame.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

struct Decompressor {
    ArchiveCompression method;
    bool ready;
    bool unfinished; /* a compressed stream has begun and not ended */
    z_stream zlib;
    LZ4F_dctx *lz4;
    ZSTD_DStream *zstd;
};

/* Each codec is given the sizes that there are, and leaves in them the sizes that it used. */
typedef struct Round {
    const char *input;
    size_t input_size;
    char *output;
    size_t output_size;
    bool finished;
} Round;

static const char *run_zlib(Decompressor *decompressor, Round *round)
{
    z_stream *zlib = &decompressor->zlib;

    zlib->next_in = (const Bytef *)round->input;
    zlib->avail_in = (uInt)round->input_size;
    zlib->next_out = (Bytef *)round->output;
    zlib->avail_out = (uInt)round->output_size;

    int result = inflate(zlib, Z_NO_FLUSH);
    if (result == Z_STREAM_END && zlib->avail_in > 0)
        return "bytes follow the end of the compressed data";
    round->input_size -= zlib->avail_in;
    round->output_size -= zlib->avail_out;
    round->finished = result == Z_STREAM_END;
    if (result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR)
        return NULL;
    return zlib->msg ? zlib->msg : "invalid compressed data";
}

static const char *run_lz4(Decompressor *decompressor, Round *round)
{
    size_t result = LZ4F_decompress(decompressor->lz4, round->output, &round->output_size,
                                    round->input, &round->input_size, NULL);

    round->finished = result == 0;
    return LZ4F_isError(result) ? LZ4F_getErrorName(result) : NULL;
}

static const char *run_zstd(Decompressor *decompressor, Round *round)
{
    ZSTD_inBuffer input = {round->input, round->input_size, 0};
    ZSTD_outBuffer output = {round->output, round->output_size, 0};
    size_t result = ZSTD_decompressStream(decompressor->zstd, &output, &input);

    round->input_size = input.pos;
    round->output_size = output.pos;
    round->finished = result == 0;
    return ZSTD_isError(result) ? ZSTD_getErrorName(result) : NULL;
}

static const char *run_copy(Decompressor *decompressor, Round *round)
{
    round->input_size = round->output_size = MIN_OF(round->input_size, round->output_size);
    if (round->output_size > 0)
        memcpy(round->output, round->input, round->output_size);
    round->finished = true;
    return NULL;
}

Decompressor *decompressor_create(ArchiveCompression method)
{
    Decompressor *decompressor = mem_alloc(1, sizeof(*decompressor));

    decompressor->method = method;
    if (method == COMPRESSION_GZIP)
        decompressor->ready = inflateInit(&decompressor->zlib) == Z_OK;
    else if (method == COMPRESSION_LZ4)
        decompressor->ready =
            !LZ4F_isError(LZ4F_createDecompressionContext(&decompressor->lz4, LZ4F_VERSION));
    else
        decompressor->ready =
            method == COMPRESSION_NONE || (decompressor->zstd = ZSTD_createDStream()) != NULL;
    return decompressor;
}

void decompressor_free(Decompressor *decompressor)
{
    if (decompressor == NULL)
        return;
    if (decompressor->method == COMPRESSION_GZIP && decompressor->ready)
        inflateEnd(&decompressor->zlib);
    LZ4F_freeDecompressionContext(decompressor->lz4);
    ZSTD_freeDStream(decompressor->zstd);
    free(decompressor);
}

const char *decompressor_run(Decompressor *decompressor, Span *input, Buf *out, size_t room)
{
    static const char *(*const codecs[])(Decompressor *, Round *) = {[COMPRESSION_NONE] = run_copy,
                                                                     [COMPRESSION_GZIP] = run_zlib,
                                                                     [COMPRESSION_LZ4] = run_lz4,
                                                                     [COMPRESSION_ZSTD] = run_zstd};
    Round round = {input->start, input->length, buf_reserve(out, room), room, false};
    const char *complaint = decompressor->ready ? codecs[decompressor->method](decompressor, &round)
                                                : "the compression library could not be started";

    if (complaint != NULL)
        return complaint;
    if (round.input_size > 0 || round.output_size > 0)
        decompressor->unfinished = !round.finished;
    *input = (Span){input->start + round.input_size, input->length - round.input_size};
    out->length += round.output_size;
    out->data[out->length] = '\0';
    return NULL;
}

/* The other two libraries start the next frame by themselves. */
const char *decompressor_end_stream(Decompressor *decompressor)
{
    if (decompressor->method == COMPRESSION_GZIP && decompressor->ready)
        inflateReset(&decompressor->zlib);
    return decompressor->unfinished ? "the compressed data ends too soon" : NULL;
}
