/*
 * A stage on disk.  docs/internals/formats.md describes the formats.
 *
 *     manifest       written last; what the stage was built with, and a checksum for each database
 *     SPENT          there once an upgrade has begun to take the files
 *     OID/archive    the dump that the database was built from
 *     OID/obstacle   if it can only be used as a part of the whole: why
 *     OID/roles      the roles and tablespaces that it refers to, with their OIDs
 *     OID/shdepend   SQL that inserts its rows of pg_shdepend, but for those of large objects
 *     OID/database   SQL that inserts its row of pg_database, under another name
 *     OID/digest     of the old database's catalogs, if its major has one
 *     OID/traffic    the same of its values and statistics
 *     OID/values     its file numbers and the values of its sequences
 *     OID/omitted    the files that are left out because pg_upgrade transfers them
 *     OID/SPACE/     its files in the tablespace of that OID
 *
 * template0 has only the last of these.  The shared catalogs have the OID 0, a digest, and also:
 *
 *     0/census                 of the old cluster's catalogs, if its major has one
 *     0/update_extensions.sql  as pg_upgrade has written it
 */
#ifndef STAGE_MANIFEST_H
#define STAGE_MANIFEST_H

#include "base/error.h"

#define STAGE_ARCHIVE "archive"
#define STAGE_OBSTACLE "obstacle"
#define STAGE_TRAFFIC "traffic"
#define STAGE_CENSUS "census"
#define STAGE_EXTENSION_UPDATES "update_extensions.sql"
#define STAGE_ROLES "roles"
#define STAGE_SHDEPEND "shdepend"
#define STAGE_DATABASE "database"
#define STAGE_DIGEST "digest"
#define STAGE_VALUES "values"
#define STAGE_OMITTED "omitted"
#define STAGE_USED_MARK "SPENT"
#define STAGE_MANIFEST "manifest"

/* Its OID is the same in every new cluster. */
#define STAGE_TEMPLATE0 4

typedef struct FileChecksum {
    const char *name; /* the path of a program or library, or the OID of a database */
    uint32_t checksum;
} FileChecksum;

/* All zeroes is an empty manifest. */
typedef struct Manifest {
    bool has_known_format; /* set by manifest_read(), even if the rest is damaged */
    const char *bindir;    /* with symbolic links resolved */
    const char *template;  /* the result of manifest_template_query */
    const char *shared;    /* the first column of manifest_shared_query */
    const char *superuser;
    bool has_password; /* the superuser */
    bool data_checksums;
    bool statistics;   /* the planner's have been imported */
    bool verified;     /* --verify=warn has let no difference pass */
    uint64_t next_xid; /* with its epoch */
    uint32_t next_multixact;
    IndexVec tablespaces;

    /* Seconds, as expected without the stage, with it, and with it after a schema change. */
    double downtime;
    double staged_downtime;
    double changed_downtime;

    VEC(FileChecksum) programs;
    VEC(FileChecksum) databases;
    Arena arena;
} Manifest;

/* One value that covers a new cluster's initial catalogs, collation versions included. */
extern const char manifest_template_query[];

/*
 * The same for its shared catalogs, which an upgrade would keep.  The second column says whether
 * the superuser has a password, which the first leaves out.
 */
extern const char manifest_shared_query[];

/* A row for each role and tablespace: its OID and name, as one word. */
extern const char manifest_principals_query[];

bool manifest_write(const Manifest *manifest, const char *directory, Error *error) MUST_CHECK;
bool manifest_read(Manifest *manifest, const char *directory, Error *error) MUST_CHECK;
void manifest_free(Manifest *manifest);

/* Whether the directory is a stage of any format, finished or not. */
bool manifest_exists(const char *directory);

/* The entry of the database with that OID, or NULL. */
const FileChecksum *manifest_find(const Manifest *manifest, uint32_t oid);

bool manifest_is_used(const char *directory);

/* Writes a manifest that marks the directory as a stage, but one that is not finished. */
bool manifest_write_unfinished(const char *directory, Error *error) MUST_CHECK;

#endif
