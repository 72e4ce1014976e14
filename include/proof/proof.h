/* Compares an old cluster's files with the census of the catalogs that a stage was made from. */
#ifndef PROOF_PROOF_H
#define PROOF_PROOF_H

#include "proof/census.h"

/* All zeroes is one that is not open.  The two have the same databases and catalogs. */
typedef struct Proof {
    Census then;
    Census now;
    uint32_t changed; /* the database if only its sums have failed the last comparison; else 0 */
} Proof;

/* Fails if the census is of another cluster, timeline or minor release. */
bool proof_open(Proof *proof, const char *census_path, const Cluster *old, Error *error) MUST_CHECK;

/*
 * Reads one database again, and fails if it has changed in more than the listed values.  While the
 * server runs, that is only a forecast.  Its use is then that a later call reads far fewer files.
 * Temporary objects count as changes, except in pg_shdepend, which is passed over then.
 */
bool proof_compare(Proof *proof, size_t database, const char *datadir, bool running,
                   Error *error) MUST_CHECK;

/* The proof itself, for a cluster that must be shut down.  It leaves "now" complete. */
bool proof_conclude(Proof *proof, const Cluster *old, Error *error) MUST_CHECK;

/* Whether the cluster has a subscription or a replication origin. */
bool proof_has_origins(const Proof *proof);

void proof_close(Proof *proof);

#endif
