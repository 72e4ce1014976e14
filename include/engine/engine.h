/*
 * Dumps and restores databases on one loop and one budget.
 *
 * This file holds what they share.  A host adds databases, and starts the work on each through
 * engine/dump.h and engine/restore_database.h.
 */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include "archive/archive.h"
#include "engine/request.h"
#include "io/monitor.h"
#include "io/process.h"
#include "report/report.h"
#include "server/locks.h"
#include "stage/digest.h"
#include "stage/stage.h"
#include "verify/verify.h"

/* pg_upgrade names a database's archive and log with this and the OID. */
#define ENGINE_FILE_PREFIX "pg_upgrade_dump_"

typedef enum EngineMode {
    ENGINE_PIPELINED, /* in the parent of pg_upgrade, restoring while it dumps */
    ENGINE_SERIAL,    /* the same, with all dumps first */
    ENGINE_WRAPPED,   /* in a stand-in without a parent, for one dump or one restore */
} EngineMode;

typedef struct Engine Engine;

/* A dump or a restore that has been prepared and has not ended. */
typedef struct Task {
    void (*interrupt)(struct Task *task); /* kills its child, if it has one */
    void (*release)(struct Task *task);
} Task;

typedef struct Database {
    Engine *engine;
    const char *name;
    uint32_t oid;
    uint64_t size; /* set by the host, in any unit; the largest goes first */
    const char *archive_path;
    const char *survey_path;
    const char *log_path;
    DatabaseReport *report;

    /* A restore waits for these.  A host that runs no dump sets them itself. */
    bool archived;
    bool surveyed;

    /* The stage's digest is the old database's, so that these stand in for the archive. */
    bool unchanged;
    Buf values;

    bool unstaged; /* its staged copy could not be used */

    Buf files; /* for a standby kit: the rows of transferred_classify() */

    bool restored;
    bool incomplete; /* some object has been left out */

    Archive *archive; /* as parsed during the dump, if there was room to keep it */
    Task *dump;
    Task *restore;
} Database;

struct Engine {
    /* Set by the host. */
    EngineMode mode;
    Major major;        /* of the new cluster */
    const char *bindir; /* its real one */
    const Settings *settings;
    Report *report;
    Stage *stage;           /* or NULL */
    const Watcher *watcher; /* or NULL */
    bool rehearses; /* an object that fails is reported and left out, and the work goes on */
    Endpoint old_server;
    Endpoint new_server;

    /* Optional.  Each is called once for a database; a dump includes its survey. */
    void (*dumped)(Engine *engine, Database *database);
    void (*restored)(Engine *engine, Database *database);

    /* Optional.  Called at most once, when the engine has begun to stop. */
    void (*failed)(Engine *engine);

    /* For the host to read. */
    uv_loop_t *loop;
    Pool *pool;
    Monitor monitor;
    uv_timer_t sampler; /* of a rehearsal's memory */
    VEC(Database *) databases;
    bool stopped;
    Error error; /* that it failed with */

    /* Known once a dump has begun. */
    const char *old_datadir;
    LockTable old_locks; /* with the old major */
    DigestLayout digest_layout;

    uint64_t kept_bytes; /* of archives that wait in memory for their restore */
    Arena arena;
};

/* After the host has set its part.  "leases" may be NULL.  The engine must not be moved. */
void engine_open(Engine *engine, uv_loop_t *loop, Leases *leases);

/* Stops.  The loop must then run dry before engine_free(). */
void engine_close(Engine *engine);

/*
 * For a host without a loop of its own: opens the engine, lets "begin" start the work, runs until
 * none is left, lets "end" close the host's handles unless it is NULL, and closes the engine.
 */
bool engine_run(Engine *engine, Leases *leases, bool (*begin)(Engine *engine, Error *error),
                void (*end)(Engine *engine), Error *error) MUST_CHECK;

/* Accepts an engine that was never opened. */
void engine_free(Engine *engine);

/* Its files get pg_upgrade's names, in "dump" and "log" under that directory. */
Database *engine_add(Engine *engine, const char *name, uint32_t oid, const char *directory);

/* Both copy the endpoint. */
void engine_set_old_server(Engine *engine, const Endpoint *endpoint);
void engine_set_new_server(Engine *engine, const Endpoint *endpoint);

/* The place of a database's work in the pool's order. */
uint64_t engine_priority(const Database *database, bool is_dump);

/* Adds a stock client's path, and its options for reaching that server. */
void engine_client_arguments(Engine *engine, const char *program, const Endpoint *endpoint,
                             Args *out);

/* The environment for a stock client of that server. */
void engine_environment(const Endpoint *endpoint, Args *out);

/* Ends all queries and children; the loop must run on for them to be gone. */
void engine_stop(Engine *engine);

/* Stops, and tells the host, unless the engine has stopped already. */
void engine_fail(Engine *engine, const Error *error);

/* In a rehearsal: reports an object that is left out. */
void engine_leave_out(Database *database, const Error *error);

/* Reports differences as warnings, which --verify=warn asks for. */
void engine_warn_of(const Database *database, const Differences *differences);

/* Adds the hint that names --verify=warn. */
void engine_hint_verify(const Engine *engine, Error *error);

/* Writes a line to the database's log. */
void engine_log(const Database *database, const char *format, ...) PRINTF_LIKE(2, 3);

#endif
