/* Writes a standby kit on the primary. */
#ifndef KIT_PACK_H
#define KIT_PACK_H

#include "base/map.h"
#include "kit/kit.h"
#include "server/cluster_query.h"

typedef struct PackMember {
    const char *name;
    uint64_t stamp; /* of its file when that was read; 0 if it is not known */
    bool present;
    bool seen; /* in the part that is being written */
} PackMember;

/* All zeroes is a kit that has not been begun. */
typedef struct Pack {
    KitManifest manifest;
    int fd;        /* from the first part on; it may be read with pread() */
    uint64_t size; /* of the parts that are complete */

    const char *temporary;
    struct archive *tar;
    VEC(PackMember) members;
    Map by_name;
    Arena arena;
} Pack;

/* Something of the future data directory that still lies elsewhere. */
typedef struct PackSource {
    const char *name; /* relative to the data directory */
    const char *path; /* NULL leaves it out */
} PackSource;

typedef VEC(PackSource) PackSources;

typedef struct PackPart {
    const Cluster *new;
    Span files;          /* the rows of transferred_classify() for all its databases */
    PackSources sources; /* one in another's directory comes after that */

    /*
     * No pipe or ssh holds that much.  So once the padding has been sent, the standby has done its
     * work on the part.
     */
    bool padded;
} PackPart;

/* Before the outage: whether the file can be written, and has room. */
bool pack_check_room(const char *path, const Cluster *old, Error *error) MUST_CHECK;

/* Notes what the parts need that are written while the old server runs. */
bool pack_note_running(Pack *pack, const Cluster *old, Error *error) MUST_CHECK;

/*
 * Notes the stopped old cluster's last checkpoint, which any start of it moves.  The next part is
 * then the last one, which is written between the upgrade's end and the new server's first start.
 */
bool pack_note_checkpoint(Pack *pack, const Cluster *old, Error *error) MUST_CHECK;

/*
 * Adds what has changed since the previous part.  The file appears at "path" with the last part,
 * whole and synced.  After a failure, only pack_close() may follow.
 */
bool pack_add_part(Pack *pack, const char *path, const PackPart *part, Error *error) MUST_CHECK;

/* Removes a kit that lacks its last part.  Another may be begun afterwards. */
void pack_close(Pack *pack);

#endif
