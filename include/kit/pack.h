/* Writes a standby kit on the primary. */
#ifndef KIT_PACK_H
#define KIT_PACK_H

#include "kit/kit.h"
#include "server/cluster_query.h"

/* Before the outage: whether the file can be written, and has room. */
bool pack_check_room(const char *path, const Cluster *old, Error *error) MUST_CHECK;

/* Notes the old cluster's last checkpoint.  Any start of that cluster moves it, so this goes first.
 */
bool pack_note_checkpoint(KitManifest *manifest, const Cluster *old, Arena *arena,
                          Error *error) MUST_CHECK;

/*
 * From the new cluster, between pg_upgrade's end and its first start.  "files" are the rows of
 * transferred_classify() for all its databases.  The file appears whole and synced, or not at all.
 */
bool pack_write(const char *path, KitManifest manifest, const Cluster *new, Span files,
                Error *error) MUST_CHECK;

#endif
