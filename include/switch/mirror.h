/*
 * Keeps hard links to some of a directory's files, or copies of them, in another directory.  The
 * first update does the bulk of the work while the source is in use.  A later one does only what
 * has changed.  The source's files are never written to.
 */
#ifndef SWITCH_MIRROR_H
#define SWITCH_MIRROR_H

#include "base/error.h"
#include "base/map.h"
#include "base/settings.h"

typedef struct MirrorFile {
    const char *name;
    uint64_t identity; /* a link's inode, or the stamp of a copy's source; 0 if it is not known */
    bool present;
    bool wanted;
} MirrorFile;

/* Set the first three, and the rest to zero.  Mirrors may share a directory, but no name in it. */
typedef struct Mirror {
    const char *directory; /* which must exist */
    Transfer transfer;     /* not TRANSFER_SWAP */
    unsigned mode;         /* of a copy */

    VEC(MirrorFile) files;
    Map by_name;
} Mirror;

/* All zeroes is an update with every file, of a source that is not in use. */
typedef struct MirrorUpdate {
    bool (*wants)(void *context, const char *name);
    void *context;
    bool ahead;  /* files may vanish, and there will be another update */
    bool synced; /* whatever it changes is on the disk when it returns */
} MirrorUpdate;

/* A source that does not exist counts as empty.  After a failure the mirror must not be used. */
bool mirror_update(Mirror *mirror, const char *source, MirrorUpdate update,
                   Error *error) MUST_CHECK;

/* Somebody else has put a file under that name, which the mirror must not remove. */
void mirror_disown(Mirror *mirror, const char *name);

/* The files are left where they are. */
void mirror_free(Mirror *mirror);

#endif
