/*
 * Where each entry's data lies, in the archive file or in the spool that stands for a pipe.  In a
 * directory archive, a table's extent is the whole of its file.
 *
 * A block of large objects is cut into pieces, each with an entry of its own, so that several
 * connections can fill them.
 */
#ifndef DATA_BLOCKS_H
#define DATA_BLOCKS_H

#include "archive/archive.h"
#include "archive/framing.h"
#include "base/error.h"

typedef struct Extent {
    uint64_t start;
    uint64_t end; /* as far as it is known, until "complete" */
    bool complete;
    bool announced; /* its step has been released */
    uint64_t freed; /* the spool no longer holds what lies before this */

    /* Pieces of large objects. */
    uint32_t objects;    /* how many belong to it; the last piece takes all that remain */
    uint32_t next_piece; /* an entry's position, or 0 */
    uint32_t first_file; /* in a directory: the index of its first object in Blocks.object_files */
} Extent;

typedef struct ObjectFile {
    uint32_t oid;
    const char *name; /* belongs to the archive */
} ObjectFile;

/* Data that could not be read, and that the restore goes on without. */
typedef VEC(Error) Losses;

typedef struct Blocks {
    Archive *archive;
    int fd;
    Extent *extents; /* by entry */
    size_t missing;  /* entries with data whose extent is not complete */
    VEC(ObjectFile) object_files;

    /* Optional.  Called whenever an extent has grown or become complete. */
    void (*grown)(struct Blocks *blocks, uint32_t position);
    void *context;

    Framing framing;
    uint32_t current; /* the entry being scanned, or ARCHIVE_NO_ENTRY */
    uint32_t objects_seen;
} Blocks;

/* Adds the entries for the pieces, so it must come after the selection and before the plan. */
void blocks_init(Blocks *blocks, Archive *archive, int fd, size_t jobs);
void blocks_free(Blocks *blocks);

/* Scans the next bytes after the table of contents. */
bool blocks_scan(Blocks *blocks, Span bytes, Error *error) MUST_CHECK;

/* At the end of the input: fails if any data has not been seen. */
bool blocks_check_complete(const Blocks *blocks, Error *error) MUST_CHECK;

/*
 * Finds every extent in a file: by the stored offsets, or else in one forward pass of large reads.
 */
bool blocks_find_in_file(Blocks *blocks, Error *error) MUST_CHECK;

bool blocks_holds_objects(const ArchiveEntry *entry);

/* As far as the table of contents tells, after the selection: there may be more. */
size_t blocks_count_objects(const Archive *archive, const ArchiveEntry *block);

#endif
