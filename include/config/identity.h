/* What a new cluster must have in common with the old one for pg_upgrade to accept it. */
#ifndef CONFIG_IDENTITY_H
#define CONFIG_IDENTITY_H

#include "base/major.h"
#include "server/cluster_query.h"

/* Why the needs are set, as a clause. */
#define IDENTITY_REASON "for the slots and subscriptions that are carried over"
#define IDENTITY_MOST_NEEDS 4

typedef struct Locale {
    const char *database;
    const char *encoding;
    const char *collate;
    const char *ctype;
    const char *provider; /* "libc", "icu" or "builtin" */
    const char *name;     /* the locale of the ICU or builtin provider */
} Locale;

typedef struct Need {
    const char *name;
    const char *value;
} Need;

typedef struct Identity {
    const char *superuser;
    const char *monetary;
    bool data_checksums;
    uint64_t wal_segment_mb;

    /* Of template0, template1 and postgres, as far as they exist. */
    Locale locales[3];
    size_t locale_count;

    /* Settings without which pg_upgrade refuses to carry slots and subscriptions over. */
    Need needs[IDENTITY_MOST_NEEDS];
    size_t need_count;
} Identity;

/* "major" is the new cluster's.  The strings are put in the arena. */
bool identity_read(Identity *identity, const Cluster *cluster, Major major, Arena *arena,
                   Error *error) MUST_CHECK;

/* Adds the options with which initdb makes a new cluster that matches. */
void identity_initdb_options(const Identity *identity, Major major, Args *out);

/* Whether those options are enough for the databases to match. */
bool identity_is_uniform(const Identity *identity, Major major);

/* After initdb, does what its options cannot. */
bool identity_complete(const Identity *identity, const Cluster *new, Major major,
                       Error *error) MUST_CHECK;

/* Appends a line for each difference for which pg_upgrade would refuse the new cluster. */
void identity_compare(const Identity *old, const Identity *new, Major major, Arena *arena,
                      Buf *out);

#endif
