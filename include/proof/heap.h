/*
 * Reads the committed rows of a catalog from its files, without a server.  The files are only
 * opened for reading.  The headers of pages and rows are the same in every major from 10 on.
 */
#ifndef PROOF_HEAP_H
#define PROOF_HEAP_H

#include "base/error.h"
#include "cluster/slru.h"

/* It lies in the reader's own buffer, so a visitor may overwrite its columns. */
typedef struct HeapRow {
    uint32_t oid; /* from the header before 12, and otherwise the first four bytes of the columns */
    Span nulls;   /* the bitmap, or nothing if no column is NULL */
    char *columns;
    size_t length;
} HeapRow;

/* Set the first two, and the rest to zero. */
typedef struct HeapReader {
    Slru status; /* of pg_xact */
    uint64_t segment_bytes;

    /*
     * The last scan has met a transaction that had not ended, and has counted it as aborted.  That
     * is right once the server has stopped.  While it runs, a commit touches no page of the
     * catalog.
     */
    bool undecided;

    char *buffer;
} HeapReader;

/* "path" names the first segment.  The reader must be freed before pg_xact may have changed. */
bool heap_scan(HeapReader *reader, const char *path, void (*visit)(void *context, HeapRow row),
               void *context, Error *error) MUST_CHECK;

void heap_free(HeapReader *reader);

#endif
