/*
 * What an old cluster's catalogs hold, in little space: for each catalog a sum of the hashes of its
 * committed rows.  Where a row lies and who wrote it does not count.  The values that traffic
 * changes are not hashed, but listed.  docs/internals/switch.md says which those are, and why.
 */
#ifndef PROOF_CENSUS_H
#define PROOF_CENSUS_H

#include "base/error.h"
#include "base/major.h"
#include "cluster/cluster.h"
#include "cluster/control.h"
#include "proof/heap.h"

/* The shared catalogs count as a database of this OID. */
#define CENSUS_SHARED 0

#define CENSUS_NAME_BYTES 256
#define CENSUS_MOST_COLUMNS 24

/* The listed values of a row of pg_class, pg_database or pg_largeobject_metadata. */
typedef struct CensusRow {
    uint32_t oid;
    union {
        struct {
            uint32_t frozen_xid;
            uint32_t min_multixact;
            union {
                uint32_t file;
                int32_t connection_limit;
            };
        };
        struct {
            uint32_t owner;
            uint32_t privileges[2]; /* a hash, or zeroes if they are NULL */
        };
    };
} CensusRow;

typedef VEC(CensusRow) CensusRows; /* by OID */

typedef struct CensusCatalog {
    uint32_t oid;
    uint32_t tablespace;
    uint32_t file;
    uint32_t padding;
    uint64_t sum;
    uint64_t object_sum; /* of the comments or labels on large objects, which are not in "sum" */
    uint64_t stamp;      /* of the file that gave the sum, if nothing but a write can change that */
} CensusCatalog;

typedef enum Passage {
    PASSAGE_FILES,    /* pg_upgrade transfers the relation's files */
    PASSAGE_SEQUENCE, /* pg_upgrade sets its value, and a switch transfers its file */
    PASSAGE_NONE,     /* a table whose rows would be lost, and which must therefore be empty */
} Passage;

typedef struct CensusRelation {
    uint32_t oid;
    uint32_t tablespace;
    uint32_t passage;
} CensusRelation;

typedef struct CensusDatabase {
    struct {
        uint32_t oid;
        uint32_t tablespace;
        uint64_t map; /* a hash of pg_filenode.map */
        char name[CENSUS_NAME_BYTES];
    } head;
    VEC(CensusCatalog) catalogs;
    VEC(CensusRelation) relations;
    CensusRows rows; /* of pg_class, or for the shared catalogs of pg_database */
    CensusRows large_objects;
} CensusDatabase;

/* All zeroes is an empty census. */
typedef struct Census {
    struct {
        Counters counters;
        uint64_t page_size;
        uint64_t segment_bytes;
        int32_t offsets[CENSUS_MOST_COLUMNS]; /* of the columns that census.c names; -1 if absent */
        char version[CENSUS_NAME_BYTES];      /* of the old programs */
    } head;
    VEC(CensusDatabase) databases; /* the shared catalogs come first */
} Census;

bool census_is_possible(Major old_major);

/* Asks a server, whose catalogs nothing changes, for its catalogs and relations. */
bool census_list(Census *census, const Endpoint *server, Major old_major, Major new_major,
                 Error *error) MUST_CHECK;

/* Reads the control file.  That of a running server is as of its last checkpoint. */
bool census_read_control(Census *census, const Cluster *cluster, Error *error) MUST_CHECK;

/* Reads a database's catalogs from the files, but for those that are as they were last read. */
bool census_read_database(const Census *census, CensusDatabase *database, const char *datadir,
                          Error *error) MUST_CHECK;

/* The one with that OID, or NULL. */
const CensusRelation *census_find_relation(const CensusDatabase *database, uint32_t oid);
const CensusRow *census_find_row(const CensusRows *rows, uint32_t oid);

/* The file is in this machine's byte order, like the rest of a stage. */
bool census_save(const Census *census, const char *path, Error *error) MUST_CHECK;
bool census_load(Census *census, const char *path, Error *error) MUST_CHECK;

void census_free(Census *census);

#endif
