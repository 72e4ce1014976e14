/*
 * How far an upgrade has come, kept durably in the new data directory as pg_hoist.record.  It is
 * what "status" and "rollback" rest on.
 *
 * Format 2: the line "pg_hoist record<TAB>2", then lines of a key, a tab and a value as COPY text,
 * and the line "end".  A reader ignores keys that it does not know.  The last key is "checksum",
 * with the CRC-32 of all the lines before it.  The line "concluded" may follow "end".
 *
 * Format 1 has no checksum, and is read too.
 */
#ifndef STATE_RECORD_H
#define STATE_RECORD_H

#include "base/error.h"
#include "base/settings.h"

#define RECORD_FILE "pg_hoist.record"

/* Each is recorded before anything that follows from it is done. */
typedef enum RecordStep {
    RECORD_NONE,
    RECORD_BEGUN,    /* the new cluster was unused */
    RECORD_ACCEPTED, /* by pg_upgrade, so that its tablespace directories are this upgrade's */
    RECORD_RESTORED, /* the old cluster may be disabled from now on */
    RECORD_UPGRADED,
} RecordStep;

/* All zeroes is no record.  The strings are borrowed, or in the arena of the call that set them. */
typedef struct Record {
    RecordStep step;
    Transfer transfer;
    bool standby;
    bool paused;             /* a cutover has run its pause command */
    bool concluded;          /* a cutover has done all that follows the new server's start */
    const char *slots;       /* the physical ones that a cutover is to create, as a list; or NULL */
    const char *kept;        /* the standbys that stay on the old version, as a list; or NULL */
    const char *script;      /* where pg_upgrade writes the script that deletes the old cluster */
    const char *kit_file;    /* where this upgrade writes a standby kit; or NULL */
    const char *new_datadir; /* with symbolic links resolved */
    const char *old_datadir; /* the same; or NULL, in a record of an earlier release */
    const char *old_system;  /* its identifier */
    const char *mark;        /* an option of each of this upgrade's starts of the new server */
    const char *old_start;   /* postmaster.opts, before pg_upgrade replaced it; or NULL */
    const char *kit;         /* a standby's: the identity of its kit */
    const char *old_control; /* pg_control in hexadecimal, from RECORD_RESTORED on */
    const char *new_control; /* the same, from RECORD_UPGRADED on */
} Record;

/* Fills in what is known before either cluster is touched.  Nothing is written. */
void record_prepare(Record *record, const char *old_datadir, Transfer transfer, Arena *arena);

/*
 * Writes it with that step, and waits for the disk.  For RECORD_UPGRADED the new server must be
 * stopped, and what it has written since the previous step is first synced by sync_server_writes().
 * That is left to the caller if the new cluster's control file is CONTROL_FILE_UNFINISHED.
 */
bool record_write(Record *record, RecordStep step, const char *old_datadir, const char *new_datadir,
                  Arena *arena, Error *error) MUST_CHECK;

/* Adds the last line.  If that fails, "status" only reminds of steps that have been taken. */
void record_conclude(const char *new_datadir, Arena *arena);

/* Without a file the step is RECORD_NONE, which is no error. */
bool record_read(Record *record, const char *new_datadir, Arena *arena, Error *error) MUST_CHECK;

/* Whether the last start of the new server was one of this upgrade's own. */
bool record_has_last_start(const Record *record, const char *new_datadir);

/* The contents of a control file as the record has them, or NULL. */
const char *record_control(Arena *arena, const char *datadir, const char *name);

/* Whether such contents are of the recorded old cluster. */
bool record_is_of_system(const Record *record, const char *control);

const char *record_step_name(RecordStep step);

#endif
