/*
 * Starts the work on the old server as soon as it is up.  pg_upgrade asks for the dumps only after
 * its checks, which leave a processor idle for seconds.
 */
#ifndef UPGRADE_EARLY_DUMPS_H
#define UPGRADE_EARLY_DUMPS_H

#include "engine/engine.h"

typedef struct EarlyDumps {
    /* Set by the caller.  "found" adds the database to the engine. */
    Engine *engine;
    const char *datadir;
    DumpChoices choices;
    Database *(*found)(struct EarlyDumps *early, const char *name, uint32_t oid);

    bool wanted;
    uv_timer_t timer;
    Source source;
    Job job;
    bool asked;
    Buf rows;
} EarlyDumps;

/* It must not be moved, and the loop must run dry after early_dumps_close(). */
void early_dumps_open(EarlyDumps *early);
void early_dumps_close(EarlyDumps *early);

/* When the old server is about to be started, and the engine knows where it will listen. */
void early_dumps_await_server(EarlyDumps *early);

/* No further database is found. */
void early_dumps_cancel(EarlyDumps *early);

#endif
