/*
 * A standby kit: all of an upgraded cluster that did not come from the old one's data files.
 *
 * Format 2 is a tar of one part or several, so that most of it can be sent before the outage.  Each
 * part changes what those before it have made, and has these members, in this order:
 *
 *     manifest    "pg_hoist kit<TAB>2", then lines of a key, a tab and a value
 *     data/...    directories and regular files, as they are named in the data directory
 *     removed     optional: a line with the name of each earlier member that is gone
 *     checksums   for each member before it, a line of its CRC-32, its size and its name
 *     padding     optional: zeroes
 *
 * Only the last part's manifest has "old_checkpoint".  Format 1 has a single part, and is read too.
 * The checksums detect damage, not tampering.
 */
#ifndef KIT_KIT_H
#define KIT_KIT_H

#include "base/error.h"

#define KIT_MANIFEST "manifest"
#define KIT_DATA "data/"
#define KIT_REMOVED "removed"
#define KIT_CHECKSUMS "checksums"
#define KIT_PADDING "padding"
#define KIT_BUFFER_SIZE ((size_t)256 * 1024)

/* The strings are borrowed, or in the arena of the call that set them. */
typedef struct KitManifest {
    const char *old_system;     /* as pg_controldata shows these three */
    const char *old_checkpoint; /* the last that was sent to the standbys; or NULL */
    const char *old_timeline;
    const char *old_checksums; /* "on" or "off" */
    const char *new_version;   /* such as "18.1" */
    const char *identity;      /* the same in each part, and another for each upgrade */
    const char *superuser;     /* or NULL */
    bool is_check;             /* no part follows, and the standby is to stay as it is */
    Buf relations;             /* whose files a standby has itself: a line with the key of each */
} KitManifest;

void kit_format_manifest(const KitManifest *manifest, Buf *out);
bool kit_parse_manifest(KitManifest *manifest, Span text, Arena *arena, Error *error) MUST_CHECK;

void kit_add_checksum(Buf *checksums, uint32_t sum, uint64_t size, const char *member);

/* A database's directory, as a path in the data directory names it. */
typedef struct KitDatabase {
    uint32_t tablespace;
    uint32_t oid;
} KitDatabase;

bool kit_parse_database(const char *path, KitDatabase *database);

/*
 * Sets "key" to the tablespace, the database and the file number, with tabs between.  False for a
 * name that is no file of a lasting relation.
 */
bool kit_relation_key(KitDatabase database, const char *name, Buf *key);

#endif
