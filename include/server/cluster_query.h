/* Asks a cluster a question, whether its server runs or not. */
#ifndef SERVER_CLUSTER_QUERY_H
#define SERVER_CLUSTER_QUERY_H

#include "cluster/cluster.h"
#include "io/query.h"

/*
 * Runs a SELECT, which must be one line.  A cluster that is shut down answers in single-user
 * mode, which needs no user's name.  One that would need recovery is left alone.  A server
 * that runs must be the one of the cluster's directory.
 */
bool cluster_query(const Cluster *cluster, const char *database, const char *sql, Rows *rows,
                   Error *error) MUST_CHECK;

/* After a query has failed: whether that is because the database of this OID has been dropped. */
bool cluster_has_dropped(const Cluster *cluster, uint32_t database);

/* Runs statements, which must be one line, in a cluster that is shut down.  No event trigger fires.
 */
bool cluster_execute(const Cluster *cluster, const char *database, const char *sql,
                     Error *error) MUST_CHECK;

/*
 * Recovers a cluster whose server has crashed and left its pid file, as pg_upgrade would.  Any
 * other is left alone.
 */
bool cluster_recover(const Cluster *cluster, Error *error) MUST_CHECK;

#endif
