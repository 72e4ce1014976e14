/*
 * Proves that the consumers of logical slots have received everything from an old server before 17.
 * From 17 on, pg_upgrade does that.
 *
 * The proof has two parts: the position that each consumer has confirmed, and the stopped server's
 * WAL, which must have no change after it.  Before 17 a shutdown does not save that position, so
 * it has to be read from the running server, after its last client has gone.
 */
#ifndef REPLICATION_CONSUMERS_H
#define REPLICATION_CONSUMERS_H

#include "replication/shutdown_hold.h"

/* Set the first, and the rest to zero. */
typedef struct Consumers {
    const Cluster *old;
    Rows slots; /* the name and the confirmed position of each, as last seen */
} Consumers;

/* Before the outage: reads the slots, and refuses one that has no consumer. */
bool consumers_check(Consumers *consumers, const Endpoint *old, Error *error) MUST_CHECK;

/* Just before the old server is told to stop. */
bool consumers_read(Consumers *consumers, const Endpoint *old, Error *error) MUST_CHECK;

/* Whether the slots that were last read need a look during the shutdown. */
bool consumers_need_hold(const Consumers *consumers);

/* It waits for the consumers if the hold has settled, and then reads their positions. */
void consumers_take_last_look(Consumers *consumers, ShutdownHold *hold, bool settled);

/* After a clean shutdown. */
bool consumers_prove(const Consumers *consumers, Error *error) MUST_CHECK;

/* Whether the proof has covered that slot. */
bool consumers_were_watched(const Consumers *consumers, const char *slot);

void consumers_free(Consumers *consumers);

#endif
