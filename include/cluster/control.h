/* What pg_controldata says of a cluster. */
#ifndef CLUSTER_CONTROL_H
#define CLUSTER_CONTROL_H

#include "base/error.h"

/* In a data directory.  pg_upgrade renames it before it links or moves the first file. */
#define CONTROL_FILE "global/pg_control"
#define CONTROL_FILE_DISABLED CONTROL_FILE ".old"

/* What the new cluster's control file is called while that must not be started. */
#define CONTROL_FILE_UNFINISHED "global/pg_control.unfinished"
#define CONTROL_FILE_ABANDONED "global/pg_control.abandoned"

/* All zeroes is a record that has not been read. */
typedef struct Control {
    const char *bindir;
    const char *datadir;
    const char *text;     /* all that it says */
    const char *counters; /* pg_controldata's lines for them */
    bool shut_down;
    bool standby; /* one that was shut down cleanly */
    bool data_checksums;
    uint64_t wal_segment_bytes;
    Arena arena;
} Control;

/* Runs the cluster's pg_controldata. */
bool control_read(Control *control, const char *bindir, const char *datadir,
                  Error *error) MUST_CHECK;

/* Fails unless the cluster has been shut down cleanly. */
bool control_check_shut_down(const char *bindir, const char *datadir, Error *error) MUST_CHECK;

/* Whether no object has ever been created in the cluster since initdb. */
bool control_is_pristine(const Control *control);

#define CONTROL_SYSTEM "Database system identifier:"
#define CONTROL_CHECKPOINT "Latest checkpoint location:"
#define CONTROL_TIMELINE "Latest checkpoint's TimeLineID:"
#define CONTROL_REDO "Latest checkpoint's REDO location:"
#define CONTROL_RECOVERY_TIMELINE "Min recovery ending loc's timeline:"
#define CONTROL_CATALOG_VERSION "Catalog version number:"
#define CONTROL_WAL_LEVEL "wal_level setting:"
#define CONTROL_WAL_PAGE "WAL block size:"
#define CONTROL_RELATION_SEGMENT "Blocks per segment of large relation:"
#define CONTROL_SEGMENT "Latest checkpoint's REDO WAL file:"
#define CONTROL_RECOVERY_POINT "Minimum recovery ending location:"

/* No major's checkpoint record is longer, with its header and its padding. */
#define CONTROL_CHECKPOINT_BYTES 128

/* What follows one of those labels: as text in the arena, as a number, or as a position in the WAL.
 */
const char *control_value(const Control *control, const char *label, Arena *arena) NEVER_NULL;
uint64_t control_number(const Control *control, const char *label);
uint64_t control_position(const Control *control, const char *label);

/* From text that begins with a position such as "0/1A2B3C".  NULL gives 0. */
uint64_t control_parse_position(const char *text);

/* All that pg_upgrade takes from the old control file.  It has no padding, since it is stored. */
typedef struct Counters {
    uint64_t system;
    uint64_t next_xid; /* with its epoch */
    uint64_t next_offset;
    uint32_t timeline;
    uint32_t oldest_xid;
    uint32_t next_multixact;
    uint32_t oldest_multixact;
    uint32_t next_oid;
    uint16_t unsigned_char;
    uint16_t shut_down;
} Counters;

Counters control_counters(const Control *control);

uint32_t control_next_xid(const Control *control);
uint32_t control_next_multixact(const Control *control);
uint32_t control_oldest_multixact(const Control *control);
uint64_t control_page_size(const Control *control);

void control_free(Control *control);

#endif
