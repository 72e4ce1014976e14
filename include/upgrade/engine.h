/*
 * Dumps and restores databases on one loop and one budget.
 *
 * The engine has two hosts.  Under "upgrade" it lives in the parent, which sees every database;
 * under a wrap directory it lives in a stand-in, and serves one dump or one restore.
 */
#ifndef UPGRADE_ENGINE_H
#define UPGRADE_ENGINE_H

#include "archive/archive.h"
#include "base/major.h"
#include "replay/monitor.h"
#include "replay/process.h"
#include "report/report.h"
#include "stage/stage.h"
#include "upgrade/call.h"
#include "upgrade/verify.h"

typedef struct Engine Engine;

typedef struct Database {
    Engine *engine;
    const char *name;
    const char *archive_path;
    const char *survey_path;
    const char *log_path; /* pg_upgrade's log for this database */
    uint32_t oid;
    uint64_t size; /* set by the host, in any unit; the largest goes first */
    DatabaseReport *report;

    /* A restore waits for these.  A host that runs no dump sets them itself. */
    bool archived;
    bool surveyed;
    bool restored;
    bool incomplete; /* some object has been left out */

    Differences doubts; /* with "live": for the host to confirm, since traffic may explain them */

    Archive *archive; /* as parsed during the dump, if there was room to keep it */
    struct Dump *dump;
    struct Restore *restore;
} Database;

struct Engine {
    /* Set by the host. */
    uv_loop_t *loop;

    const Major *major;
    const char *bindir; /* the new cluster's real one */
    bool keep_archives; /* this process will restore what it dumps */
    bool wrapped; /* there is no parent, so the old server's lock table may not have been sized */
    bool live;    /* the old server is in use, so that a survey and a dump need not agree */
    Stage *stage; /* or NULL */
    const Watcher *watcher; /* or NULL */
    Report *report;         /* and with it the settings */
    Endpoint old_server;
    Endpoint new_server;

    /* Optional.  Each is called once for a database; a dump includes its survey. */
    void (*dumped)(Engine *engine, Database *database);
    void (*restored)(Engine *engine, Database *database);

    /* Called at most once, when the engine has begun to stop. */
    void (*failed)(Engine *engine, const Error *error);

    /* Optional.  If set, an object that cannot be restored is reported here, and left out. */
    void (*object_failed)(Engine *engine, const Database *database, const Error *error);

    /* For the host to read. */
    Pool *pool;
    Monitor monitor;
    VEC(Database *) databases;
    bool stopped;

    /* Known once a dump has begun. */
    const char *old_datadir;
    int old_version;
    uint64_t old_locks_per_slot;

    uint64_t kept_bytes; /* of archives that wait in memory for their restore */
    Arena arena;
};

/* After the host has set its part.  "leases" may be NULL.  The engine must not be moved. */
void engine_open(Engine *engine, Leases *leases);

Database *engine_add(Engine *engine, const char *name, const char *archive_path);

/* Copies the call's way to its server into an endpoint of the engine. */
void engine_set_endpoint(Engine *engine, Endpoint *endpoint, const Call *call);

/* The place of a database's work in the pool's order. */
uint64_t engine_priority(const Database *database, bool is_dump);

/* The environment for a stock client of that server. */
void engine_environment(const Endpoint *endpoint, Args *out);

/* Ends all queries and children; the loop must run on for them to be gone. */
void engine_stop(Engine *engine);

/* Stops, and tells the host, unless the engine has stopped already. */
void engine_fail(Engine *engine, const Error *error);

/* Reports differences as warnings, which --verify=warn asks for. */
void engine_warn_of(const Database *database, const Differences *differences);

/* Adds the hint that names --verify=warn. */
void engine_hint_verify(const Engine *engine, Error *error);

/* Writes a line to the database's log. */
void engine_log(const Database *database, const char *format, ...) PRINTF_LIKE(2, 3);

/* Stops.  The loop must then run dry before engine_free(). */
void engine_close(Engine *engine);
/* For a host that has nothing else on the loop: closes the engine, and the loop once it is dry. */
void engine_close_loop(Engine *engine);
void engine_free(Engine *engine);

#endif
