/* Reads pg_xact, and the two directories of pg_multixact. */
#ifndef CLUSTER_SLRU_H
#define CLUSTER_SLRU_H

#include <stddef.h>
#include <stdint.h>

#define SLRU_PAGES_PER_SEGMENT 32
#define SLRU_XIDS_PER_BYTE 4
#define SLRU_CACHED_PAGES 128

/* Set the first two, and the rest to zero.  A page that has been read is not read again. */
typedef struct Slru {
    const char *directory;
    size_t page_size;

    char *pages;
    uint64_t numbers[SLRU_CACHED_PAGES]; /* of those pages, plus one */
} Slru;

/* The page, which is valid until the next call; or NULL if it cannot be read. */
const char *slru_page(Slru *slru, uint64_t number);

/* The reader can be used again afterwards, and then reads the files anew. */
void slru_free(Slru *slru);

#endif
