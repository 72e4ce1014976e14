/*
 * Proves that the consumers of logical slots have received everything from an old server before 17.
 * From 17 on, pg_upgrade does that.
 *
 * The proof has two parts: the position that each consumer has confirmed, and the stopped server's
 * WAL, which must have no change after it.  Before 17 a shutdown does not save that position, so
 * it has to be read from the running server, after its last client has gone.
 *
 * A fast shutdown ends the clients first, and leaves the WAL senders at work until every ordinary
 * backend has exited.  So one backend is kept from exiting, by a COPY into a FIFO that nobody
 * reads. Meanwhile the positions are read over a replication connection, which counts as a WAL
 * sender. The backend is released when the FIFO is closed, and so also when pg_hoist is killed.
 */
#ifndef REPLICATION_CONSUMERS_H
#define REPLICATION_CONSUMERS_H

#include "server/cluster_query.h"

/* Set the first three, and the rest to zero. */
typedef struct Consumers {
    const Cluster *old;
    const char *fifo_directory; /* one that the old server can see too */
    uint64_t seconds;           /* that the consumers get during the shutdown */

    Rows slots; /* the name and the confirmed position of each, as last seen */
    bool holding;
    int fifo;
    QuerySession holder;
    QuerySession witness;
} Consumers;

/* Before the outage: refuses a slot that has no consumer, and a server that cannot be watched. */
bool consumers_check(Consumers *consumers, const Endpoint *old, Error *error) MUST_CHECK;

/* Just before the old server is told to stop. */
bool consumers_begin_watch(Consumers *consumers, const Endpoint *old, Error *error) MUST_CHECK;

/* Call it often from then on.  Once the shutdown has begun, it waits for the consumers. */
void consumers_watch(Consumers *consumers);

/* Lets the shutdown go on, if consumers_watch() has not.  It may be repeated. */
void consumers_end_watch(Consumers *consumers);

/* After a clean shutdown. */
bool consumers_prove(const Consumers *consumers, Error *error) MUST_CHECK;

/* Whether the proof has covered that slot. */
bool consumers_were_watched(const Consumers *consumers, const char *slot);

void consumers_free(Consumers *consumers);

#endif
