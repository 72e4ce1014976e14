/*
 * The directories that become the new cluster's, made of the stage's files and the old cluster's.
 *
 * Each tablespace has a directory ASSEMBLY_DIRECTORY, whose name no server and no pg_upgrade looks
 * at.  That of pg_default lies in the new data directory.  It holds two versions of what is to be
 * "base", or the new major's directory in the tablespace:
 *
 *     catalogs/OID/   the database's files from the stage
 *     whole/OID/      links to those, and the files of the old cluster's relations
 *
 * DROP TABLE and TRUNCATE empty a file before they remove it, and would do so to production's
 * through a hard link.  So a server that runs before the new cluster is complete sees only the
 * first.
 */
#ifndef SWITCH_ASSEMBLY_H
#define SWITCH_ASSEMBLY_H

#include "cluster/cluster.h"
#include "proof/census.h"
#include "stage/stage.h"
#include "switch/mirror.h"

#define ASSEMBLY_DIRECTORY "pg_hoist.switch"
#define ASSEMBLY_WHOLE "whole"

typedef struct AssemblyTablespace {
    uint32_t oid;
    const char *location; /* as the old cluster's link has it; NULL for pg_default */
    const char *root;
    const char *target;
    const char *catalogs; /* wherever that directory is at present */
} AssemblyTablespace;

/* A database's part of a tablespace. */
typedef struct AssemblyPlace {
    size_t tablespace; /* positions in the assembly, and in the census */
    size_t database;
    Mirror catalogs; /* both are of its directory in "whole" */
    Mirror relations;
} AssemblyPlace;

/* Set the first five, and the rest to zero. */
typedef struct Assembly {
    const Cluster *old;
    const Cluster *new;
    const Stage *stage;
    const Census *staged;
    Transfer transfer; /* not TRANSFER_SWAP */

    VEC(AssemblyTablespace) tablespaces; /* pg_default comes first */
    VEC(AssemblyPlace) places;
    Mirror status[3]; /* pg_xact, and the two directories of pg_multixact */
    unsigned mode;    /* of a directory */
    Arena arena;
} Assembly;

/* The next three change nothing that either cluster uses.  What they write is synced. */

/* Makes the directories, with the stage's files. */
bool assembly_create(Assembly *assembly, Error *error) MUST_CHECK;

/* Links the relations' files, and copies the transaction status, while the old server serves. */
bool assembly_work_ahead(Assembly *assembly, Error *error) MUST_CHECK;

/*
 * Does what is left of that, for a stopped old cluster with this census.  Copies of relations are
 * not synced.  If the new major has another format of pg_multixact, this sets the next offset.
 */
bool assembly_complete(Assembly *assembly, const Census *now, uint64_t *next_offset,
                       Error *error) MUST_CHECK;

/* Gives the new cluster the shared catalogs, the transaction status and the tablespaces' links. */
bool assembly_install_shared(Assembly *assembly, Error *error) MUST_CHECK;

/* Gives it the databases without the old cluster's files.  This one is optional. */
bool assembly_install_catalogs(Assembly *assembly, const Census *now, Error *error) MUST_CHECK;

/* Gives it the whole databases.  It must have no control file, and its server must be stopped. */
bool assembly_install_whole(Assembly *assembly, Error *error) MUST_CHECK;

/* Appends the rows of transferred_classify(), for a standby kit. */
void assembly_classify(const Assembly *assembly, const Census *now, Buf *out);

/* Frees the disk space of one that is given up.  Links take none, and take long to remove. */
void assembly_remove_copies(Assembly *assembly);

void assembly_free(Assembly *assembly);

/* Removes the directories of any assembly for these clusters.  No cluster's own file is in them. */
void assembly_remove(const char *old_datadir, const char *new_datadir);

#endif
