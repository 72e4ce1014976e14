/*
 * A stage on disk.  docs/internals/formats.md describes the formats.
 *
 *     manifest       written last; what the stage was built with, and a checksum for each database
 *     SPENT          there once an upgrade has begun to take the files
 *     OID/archive    the dump that the database was built from
 *     OID/roles      the roles and tablespaces that it refers to, with their OIDs
 *     OID/shdepend   SQL that inserts its rows of pg_shdepend
 *     OID/SPACE/     its files in the tablespace of that OID
 */
#ifndef STAGE_MANIFEST_H
#define STAGE_MANIFEST_H

#include "base/error.h"

#define STAGE_ARCHIVE "archive"
#define STAGE_ROLES "roles"
#define STAGE_SHDEPEND "shdepend"
#define STAGE_SPENT "SPENT"
#define STAGE_MANIFEST "manifest"

typedef struct FileChecksum {
    const char *name; /* the path of a program or library, or the OID of a database */
    uint32_t checksum;
} FileChecksum;

/* All zeroes is an empty manifest. */
typedef struct Manifest {
    int format;           /* that it was read in; 0 for an unknown one */
    const char *bindir;   /* with symbolic links resolved */
    const char *template; /* the result of manifest_template_query */
    bool data_checksums;
    VEC(FileChecksum) programs;
    VEC(FileChecksum) databases;
    Arena arena;
} Manifest;

/* One value that covers a new cluster's initial catalogs, collation versions included. */
extern const char manifest_template_query[];

/* A row for each role and tablespace: its OID and name, as one word. */
extern const char manifest_principals_query[];

bool manifest_write(const Manifest *manifest, const char *directory, Error *error) MUST_CHECK;
bool manifest_read(Manifest *manifest, const char *directory, Error *error) MUST_CHECK;
void manifest_free(Manifest *manifest);

/* Whether the directory has a manifest of any format, finished or not. */
bool manifest_is_present(const char *directory);

bool manifest_is_spent(const char *directory);

/* Writes a manifest that marks the directory as a stage, but one that is not finished. */
bool manifest_write_unfinished(const char *directory, Error *error) MUST_CHECK;

#endif
