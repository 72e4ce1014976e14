/*
 * A stage as an upgrade, or a later rehearsal, uses it.  Whatever is wrong with a stage, or with
 * one database in it, is only a reason to restore the ordinary way: it costs time, never
 * correctness.
 */
#ifndef STAGE_STAGE_H
#define STAGE_STAGE_H

#include "base/major.h"
#include "base/map.h"
#include "server/cluster_query.h"
#include "stage/manifest.h"

/* What a switch that was given up has just found out.  All zeroes is nothing. */
typedef struct StageFindings {
    bool intact;
    bool recent; /* a cutover has just caught up, so its statistics need not be imported again */
    uint32_t changed; /* a database whose digest need not be taken, since it has to be dumped */
} StageFindings;

typedef struct Stage {
    const char *directory;
    const char *new_datadir;
    Major major;
    Error problem; /* if set, no database is reused */

    bool copied; /* its files are, into a scratch cluster; otherwise they are taken */

    /* The caller sets these before the first reuse.  See refresh_catalogs(). */
    uint32_t next_xid;
    uint32_t next_multixact;
    bool keeps_statistics;
    StageFindings findings;

    Manifest manifest;
    struct StageCheck *checks; /* one for each database of the manifest */
    void (*checked)(void *context);
    void *context;
    Map principals;
    uint32_t dumper; /* the checksum of pg_dump */
    int lock;
} Stage;

/* The strings are borrowed.  Call stage_close() after the loop has ended. */
void stage_open(Stage *stage, const char *directory, const char *new_bindir,
                const char *new_datadir);

/* For a rehearsal, which has yet to create the scratch cluster.  It may hold the stage's lock. */
void stage_open_earlier(Stage *stage, const char *directory, const char *new_bindir,
                        const char *scratch_datadir, bool data_checksums, bool locks);
void stage_close(Stage *stage);

/* Verifies the databases' checksums on the loop's threads, calling "checked" after each. */
void stage_begin_checks(Stage *stage, uv_loop_t *loop, void (*checked)(void *context),
                        void *context);
void stage_cancel_checks(Stage *stage);

/* Reads the roles and tablespaces from the new server, and compares its template1. */
void stage_read_principals(Stage *stage, const Endpoint *endpoint);

/* Stock creates each database from template0.  The new cluster must be unused, and shut down. */
void stage_compare_template0(Stage *stage, const Cluster *new);

/*
 * Whether an upgrade into that unused cluster would leave just what the stage has.  It starts the
 * cluster in single-user mode.
 */
bool stage_can_replace(Stage *stage, const Cluster *new, Error *error) MUST_CHECK;

/* Verifies the checksums of all its parts, and that it was made by the same pg_dump. */
bool stage_is_whole(const Stage *stage, Error *error) MUST_CHECK;

/* Whether the verification of this database's checksum has ended. */
bool stage_is_checked(const Stage *stage, uint32_t oid);

/* Its result, which is worked out now if stage_begin_checks() has not been called. */
bool stage_is_intact(const Stage *stage, uint32_t oid);

/* Appends one of the database's files of manifest.h. */
bool stage_read_file(const Stage *stage, uint32_t oid, const char *name, Buf *out) MUST_CHECK;

/* The directory of that database's files, in the arena. */
char *stage_database_directory(Arena *arena, const char *directory, uint32_t oid) NEVER_NULL;

/* Appends the database's digest.  False if it has none, or one for another pg_dump. */
bool stage_read_digest(const Stage *stage, uint32_t oid, Buf *digest) MUST_CHECK;

/*
 * Whether the server has the roles and tablespaces that the database was staged with.  A patch
 * removes every use of a role whose name is gone.  If not, appends a clause to "reason".
 */
bool stage_has_principals(const Stage *stage, uint32_t oid, bool patching, Buf *reason) MUST_CHECK;

#endif
