/*
 * Lets several connections load from one pipe, by keeping what has arrived in a temporary file.
 *
 * The file has the archive's own offsets, and holes where data has been loaded.  Reading from
 * the pipe pauses while it holds more than its cap, so a table of any size streams through.
 */
#ifndef DATA_SPOOL_H
#define DATA_SPOOL_H

#include <uv.h>

#include "data/blocks.h"

typedef struct Spool {
    /* Set by the caller. */
    Blocks *blocks;
    uint64_t cap;
    void (*arrived)(struct Spool *spool, uint32_t position); /* an extent has grown */
    void (*failed)(struct Spool *spool, const Error *error);

    uv_pipe_t pipe;
    bool reading;
    bool ended;
    uint64_t size;     /* of the archive so far */
    uint64_t held;     /* bytes that have arrived and are not yet released */
    uint64_t *counted; /* by entry: how far its extent is counted in "held" */
    IndexVec arrivals;
    size_t oldest; /* the first arrival that is not wholly released */
    char *buffer;
} Spool;

/* An unnamed file in TMPDIR, for blocks_init(); or -1. */
int spool_create_file(Error *error);

/* "first" is what was read along with the table of contents.  Always call spool_close() after. */
void spool_start(Spool *spool, uv_loop_t *loop, int input, Span first);

/* Says that the entry's data before this offset is no longer needed; UINT64_MAX for all of it. */
void spool_release(Spool *spool, uint32_t position, uint64_t offset);

/* The loop must run dry before spool_free(). */
void spool_close(Spool *spool);
void spool_free(Spool *spool);

#endif
