/* Asks a cluster a question, whether its server runs or not. */
#ifndef CLUSTER_CLUSTER_H
#define CLUSTER_CLUSTER_H

#include "io/query.h"

/* The strings are borrowed. */
typedef struct Cluster {
    const char *bindir;
    const char *directory; /* as given: perhaps a configuration-only directory */
    const char *datadir;
    const char *options; /* for its server, as shell text */
    Endpoint endpoint;   /* a NULL host or port is taken from the pid file */
    bool disposable;     /* it holds nothing yet, so that nothing need be synced */
} Cluster;

/*
 * Runs a SELECT, which must be one line.  A cluster that is shut down answers in single-user
 * mode, which needs no user's name.  One that would need recovery is left alone.  A server
 * that runs must be the one of the cluster's directory.
 */
bool cluster_query(const Cluster *cluster, const char *database, const char *sql, Rows *rows,
                   Error *error) MUST_CHECK;

/* Runs statements, which must be one line, in template1 of a cluster that is shut down. */
bool cluster_execute(const Cluster *cluster, const char *sql, Error *error) MUST_CHECK;

/*
 * Recovers a cluster whose server has crashed and left its pid file, as pg_upgrade would.  Any
 * other is left alone.
 */
bool cluster_recover(const Cluster *cluster, Error *error) MUST_CHECK;

#endif
