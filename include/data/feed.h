/*
 * Gives a job its data: tables to COPY, or large objects to fill.  Reading and decompression run
 * on the loop's threads, one parcel ahead of the connection, so memory stays bounded.
 */
#ifndef DATA_FEED_H
#define DATA_FEED_H

#include "data/freeze.h"
#include "data/spool.h"
#include "data/unpack.h"
#include "io/pool.h"

typedef struct Feed Feed;

/* What all feeds of a restore share. */
typedef struct Feeds {
    uv_loop_t *loop;
    Pool *pool;
    Blocks *blocks;
    Spool *spool;               /* NULL for a file */
    Feed *streaming;            /* the feed, if any, of the extent that is still arriving */
    bool bulk_objects;          /* feeds_trial() has succeeded */
    Losses losses;              /* added to as large objects are loaded, for the caller to take */
    EmptyObjects empty_objects; /* twice, if a batch was repeated */
} Feeds;

typedef enum FeedFlag {
    FEED_ONCE = 1 << 0,     /* the spool gives up the data as it is read */
    FEED_MAY_SKIP = 1 << 1, /* a trigger may keep rows out, so COPY's count proves nothing */
} FeedFlag;

/* Appends a query that fails if this user may not write many large objects in one query. */
void feeds_trial(Buf *sql);

/*
 * Makes the job load these entries, in this order: any number of tables, whose COPY statements
 * are in its SQL or its freezes, or one piece of large objects, for which its SQL is "BEGIN".
 * The feed takes over the freezes, and ends with the job.
 */
void feed_attach(Feeds *feeds, Job *job, const IndexVec *positions, Freezes freezes,
                 unsigned flags);

/* Says that more of the arriving extent is there. */
void feeds_wake(Feeds *feeds);

#endif
