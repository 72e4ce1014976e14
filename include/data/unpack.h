/* Reads and decompresses the data of some entries, a bounded amount at a time.  No event loop. */
#ifndef DATA_UNPACK_H
#define DATA_UNPACK_H

#include "archive/member.h"
#include "data/blocks.h"

/* A run of a parcel's bytes that belongs to one table or one large object. */
typedef struct Portion {
    size_t start;
    size_t length;
    uint32_t oid;
    uint64_t position; /* within the large object */
    bool ends_entry;
} Portion;

/* Large objects whose lz4 or zstd files are empty, as pg_dump leaves those of empty objects. */
typedef VEC(uint32_t) EmptyObjects;

/* All zeroes is an empty parcel. */
typedef struct Parcel {
    Buf bytes;
    VEC(Portion) portions;
    Losses losses; /* large objects whose files could not be read */
    EmptyObjects empty_objects;
} Parcel;

typedef struct UnpackItem {
    uint32_t position; /* of the entry */
    uint32_t id;
    bool holds_objects;
    const char *file; /* of a table in a directory archive */
    Extent extent;    /* a copy, which the caller renews between calls while it is incomplete */
} UnpackItem;

typedef struct Unpacker {
    int fd;
    int int_size;
    VEC(UnpackItem) items;
    size_t done; /* items */
    Error error;

    bool begun;
    Framing framing;
    Decompressor *decompressor;
    Buf window;
    uint64_t window_start;
    Span compressed; /* what is left of the current chunk's bytes */
    bool output_pending;
    uint32_t oid;
    uint64_t position;

    const char *directory;          /* NULL for the custom format */
    ArchiveCompression compression; /* that pg_dump used */
    const ObjectFile *object_files;
    uint32_t files_begun; /* of the current item */
    Member member;
} Unpacker;

void unpacker_init(Unpacker *unpacker, const Blocks *blocks);
void unpacker_add(Unpacker *unpacker, const Blocks *blocks, uint32_t position);
void unpacker_free(Unpacker *unpacker);

/* Whether unpacker_fill() would get anywhere. */
bool unpacker_can_go_on(const Unpacker *unpacker);

/*
 * Replaces the parcel's contents, whose losses the caller must have taken.  It touches nothing
 * else, so it can run on another thread.
 */
void unpacker_fill(Unpacker *unpacker, Parcel *parcel);

void parcel_free(Parcel *parcel);

#endif
