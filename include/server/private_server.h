/*
 * A server that only pg_hoist can reach.  It has no TCP port, and its socket lies in a private
 * directory.  It archives nothing, applies no subscription and waits for no standby.  No setting
 * that pg_control records is changed.
 */
#ifndef SERVER_PRIVATE_SERVER_H
#define SERVER_PRIVATE_SERVER_H

#include "server/cluster_query.h"

typedef struct PrivateServer {
    /* Set by the caller, with the rest zero. */
    const Cluster *cluster;
    const char *directory; /* a private one, for the socket and the log */
    const char *options;   /* shell text that follows the cluster's own; or NULL */
    bool own_rules;        /* it keeps its pg_hba.conf, and may so refuse pg_hoist */

    /* Set by private_server_start(). */
    Endpoint endpoint;
    int process;
} PrivateServer;

/* After a failure no server is running, and the error is the server's own complaint. */
bool private_server_start(PrivateServer *server, Error *error) MUST_CHECK;

/* Stops it in fast mode, and waits.  Accepts one that has not started. */
void private_server_stop(PrivateServer *server);

/* For a guardian: stops the server that was last started with that private directory. */
void private_server_clean_up(const char *directory);

#endif
