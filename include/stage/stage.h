/*
 * A stage as an upgrade uses it.  Whatever is wrong with a stage, or with one database in it,
 * is only a reason to restore the ordinary way: it costs time, never correctness.
 */
#ifndef STAGE_STAGE_H
#define STAGE_STAGE_H

#include "base/map.h"
#include "io/query.h"
#include "stage/drift.h"
#include "stage/manifest.h"

typedef struct Stage {
    const char *directory;
    const char *new_datadir;
    Major major;
    Error problem; /* if set, no database is adopted */

    /* The caller sets these before the first adoption.  See Refresh. */
    uint32_t frozen_xid;
    uint32_t oldest_multixact;

    Manifest manifest;
    struct StageCheck *checks; /* one for each database of the manifest */
    void (*checked)(void *context);
    void *context;
    Map principals;
    int lock;
} Stage;

/* The strings are borrowed.  Call stage_close() after the loop has ended. */
void stage_open(Stage *stage, const char *directory, const char *new_bindir,
                const char *new_datadir);
void stage_close(Stage *stage);

/* Verifies the databases' checksums on the loop's threads, calling "checked" after each. */
void stage_begin_checks(Stage *stage, uv_loop_t *loop, void (*checked)(void *context),
                        void *context);
void stage_cancel_checks(Stage *stage);

/* Reads the roles and tablespaces from a server; with "is_new", also compares its template1. */
void stage_read_principals(Stage *stage, const Endpoint *endpoint, bool is_new);

/* Whether stage_judge() can be asked about this database yet. */
bool stage_is_checked(const Stage *stage, uint32_t oid);

typedef struct Adoption {
    uint32_t oid;
    Renumberings renumberings;
    Buf shared_dependencies;
} Adoption;

/* Whether the staged database can stand in for this dump.  If not, appends a clause to "reason". */
bool stage_judge(const Stage *stage, uint32_t oid, const Archive *real, Adoption *adoption,
                 Buf *reason) MUST_CHECK;

/*
 * Marks the stage as spent, and puts the staged files in the place of the database's.  It must
 * have been created by FILE_COPY and never connected to, so that no buffer holds a page of it.
 */
bool stage_install(const Stage *stage, const Adoption *adoption, Error *error) MUST_CHECK;

void adoption_free(Adoption *adoption);

#endif
