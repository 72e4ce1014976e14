/* A cluster, with its programs and the way to its server. */
#ifndef CLUSTER_CLUSTER_H
#define CLUSTER_CLUSTER_H

#include "io/connection.h"

/* The strings are borrowed. */
typedef struct Cluster {
    const char *bindir;
    const char *directory; /* as given: perhaps a configuration-only directory */
    const char *datadir;
    const char *options; /* for its server, as shell text */
    Endpoint endpoint;   /* a NULL host or port is taken from the pid file */
    bool disposable;     /* it holds nothing yet, so that nothing need be synced */
} Cluster;

#endif
