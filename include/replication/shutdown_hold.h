/*
 * Holds up a server's shutdown at the moment when its last client has gone, so that it can be asked
 * how far its standbys and logical slots have come.  A replication connection that runs SQL can
 * still commit after that moment, and in a smart shutdown so can a background worker.  So whoever
 * relies on the answers must rule that out once the server has stopped.
 *
 * A fast shutdown ends the clients first, and leaves the WAL senders at work until every ordinary
 * backend has exited.  So one backend is kept from exiting, by a COPY into a FIFO that nobody
 * reads.  Meanwhile the questions go over a replication connection, which counts as a WAL sender.
 * The backend is released when the FIFO is closed, and so also when pg_hoist is killed.
 *
 * Before 10 a replication connection takes no SQL, so there is no hold.
 */
#ifndef REPLICATION_SHUTDOWN_HOLD_H
#define REPLICATION_SHUTDOWN_HOLD_H

#include "server/cluster_query.h"

/* Set the first three, and the rest to zero. */
typedef struct ShutdownHold {
    const Cluster *old;
    const char *fifo_directory; /* one that the old server can see too */
    uint64_t seconds;           /* for the clients to go, and again for replication to catch up */

    bool holding;
    int fifo;
    double limit;
    uint64_t horizon; /* every transaction before this one had ended when the hold settled */
    QuerySession holder;
    QuerySession witness; /* the connection for the questions */
} ShutdownHold;

/* Just before the server is told to stop.  After a failure, there is nothing to release. */
bool shutdown_hold_begin(ShutdownHold *hold, const Endpoint *old, Error *error) MUST_CHECK;

/* Whether a shutdown has begun and is being held up. */
bool shutdown_hold_is_due(const ShutdownHold *hold);

/* Then: waits until the clients have gone and their WAL is flushed.  False at the time limit. */
bool shutdown_hold_settle(ShutdownHold *hold) MUST_CHECK;

/* Between two questions: sleeps briefly, or returns false if the time limit has passed. */
bool shutdown_hold_pause(const ShutdownHold *hold);

/* Repeats a question until it has no rows.  False if it fails, or at the time limit. */
bool shutdown_hold_await_no_rows(ShutdownHold *hold, const char *sql) MUST_CHECK;

/* Lets the shutdown go on.  It may be repeated. */
void shutdown_hold_release(ShutdownHold *hold);

#endif
