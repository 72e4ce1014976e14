/* What initdb decides about a cluster, and pg_upgrade wants the same in both. */
#ifndef CLUSTER_IDENTITY_H
#define CLUSTER_IDENTITY_H

#include "base/major.h"
#include "cluster/cluster.h"

typedef struct Identity {
    const char *superuser;
    const char *encoding;
    const char *collate;
    const char *ctype;
    const char *monetary;
    const char *provider; /* "libc", "icu" or "builtin" */
    const char *locale;   /* of the ICU or builtin provider */
    bool data_checksums;
    uint64_t wal_segment_mb;
} Identity;

/* "major" is the new cluster's.  The strings are put in the arena. */
bool identity_read(Identity *identity, const Cluster *cluster, Major major, Arena *arena,
                   Error *error) MUST_CHECK;

/* Adds the options with which initdb makes a new cluster that matches. */
void identity_initdb_options(const Identity *identity, Major major, Args *out);

/* Appends a line for each difference for which pg_upgrade would refuse the new cluster. */
void identity_compare(const Identity *old, const Identity *new, Major major, Arena *arena,
                      Buf *out);

#endif
