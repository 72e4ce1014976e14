#include "restore/target.h"

#include <libpq-fe.h>
#include <unistd.h>

#include "base/quote.h"
#include "server/locks.h"

#define INVALID_PARAMETER_VALUE "22023"

static void ignore_notice(void *context, const char *message)
{
}

static PGconn *connect_asking(Target *target, Prompt prompt)
{
    PGconn *pq = NULL;

    if (prompt != PROMPT_ALWAYS) {
        pq = connection_begin(&target->endpoint, "", true);
        if (prompt == PROMPT_NEVER || PQstatus(pq) == CONNECTION_OK ||
            !PQconnectionNeedsPassword(pq))
            return pq;
        PQfinish(pq);
    }

    const char *password = getpass("Password: ");
    target->endpoint.password = arena_strdup(&target->arena, password ? password : "");
    return connection_begin(&target->endpoint, "", true);
}

static bool execute(PGconn *pq, const char *sql)
{
    PGresult *result = PQexec(pq, sql);
    bool ok = PQresultStatus(result) == PGRES_COMMAND_OK;

    PQclear(result);
    return ok;
}

/* The query's only value; empty if the server does not know it, or does not tell this user. */
static const char *ask(Target *target, PGconn *pq, const char *sql)
{
    PGresult *result = PQexec(pq, sql);
    const char *value = PQresultStatus(result) == PGRES_TUPLES_OK && PQntuples(result) == 1
                            ? arena_strdup(&target->arena, PQgetvalue(result, 0, 0))
                            : "";

    PQclear(result);
    return value;
}

static uint64_t ask_number(Target *target, PGconn *pq, const char *sql)
{
    uint64_t number;

    return span_to_uint(span_of(ask(target, pq, sql)), INT32_MAX, &number) ? number : 0;
}

/* SHOW needs no privilege.  What others use counts as nothing where it may not be seen. */
static void measure_room(Target *target, PGconn *pq)
{
    uint64_t connections = ask_number(target, pq, "SHOW max_connections");
    uint64_t taken = ask_number(target, pq, "SHOW superuser_reserved_connections") +
                     ask_number(target, pq, "SELECT count(datid) FROM pg_stat_activity");
    LockTable table = {.major = target->major};

    for (const char *const *name = locks_settings; *name != NULL; name++)
        if (locks_counts_setting(table.major, *name))
            locks_note(&table, span_of(*name),
                       span_of(ask(target, pq, arena_format(&target->arena, "SHOW %s", *name))));

    uint64_t locks = locks_capacity(&table);
    uint64_t held = ask_number(target, pq, "SELECT count(*) FROM pg_locks");

    if (major_has(target->major, FEATURE_RESERVED_CONNECTIONS))
        taken += ask_number(target, pq, "SHOW reserved_connections");

    /* This connection is among those taken, and is given back. */
    target->free_connections = (size_t)(connections - MIN_OF(taken, connections) + 1);
    target->free_locks = locks - MIN_OF(held, locks);
}

/* The way in which pg_restore finds out, which works even if pg_tablespace may not be read. */
static void find_tablespaces(Target *target, PGconn *pq, const Archive *archive)
{
    Buf sql = {0};

    vec_each (entry, &archive->entries) {
        if (text_is_empty(entry->tablespace) ||
            map_get(&target->tablespaces, span_of(entry->tablespace)) != MAP_NONE)
            continue;
        buf_truncate(&sql, 0);
        buf_add_text(&sql, "SET default_tablespace = ");
        quote_identifier(&sql, entry->tablespace);

        PGresult *result = PQexec(pq, sql.data);
        *map_slot(&target->tablespaces, span_of(entry->tablespace)) =
            !text_is(PQresultErrorField(result, PG_DIAG_SQLSTATE), INVALID_PARAMETER_VALUE);
        PQclear(result);
    }
    buf_free(&sql);
}

static bool examine(Target *target, PGconn *pq, const char *role, const Archive *archive)
{
    Buf sql = {0};

    PQsetNoticeProcessor(pq, ignore_notice, NULL);
    target->database = arena_strdup(&target->arena, PQdb(pq));
    target->major = major_of_version(PQserverVersion(pq));
    target->is_superuser = text_is(PQparameterStatus(pq, "is_superuser"), "on");
    if (!execute(pq, "SET statement_timeout = 0; SET search_path = ''"))
        return false;
    target->minimal_wal = text_is(ask(target, pq, "SHOW wal_level"), "minimal");
    measure_room(target, pq);

    /* Names are in the archive's encoding, as they are on the connections that restore it. */
    buf_add_text(&sql, "SET client_encoding = ");
    quote_literal(&sql, span_of(archive->encoding));
    if (role != NULL) {
        buf_add_text(&sql, "; SET ROLE ");
        quote_identifier(&sql, role);
    }

    bool ok = execute(pq, sql.data);
    if (ok)
        find_tablespaces(target, pq, archive);
    buf_free(&sql);
    return ok && PQstatus(pq) == CONNECTION_OK;
}

bool target_open(Target *target, Endpoint endpoint, Prompt prompt, const char *role,
                 const Archive *archive, Error *error)
{
    *target = (Target){.endpoint = endpoint};

    PGconn *pq = connect_asking(target, prompt);
    bool ok = PQstatus(pq) == CONNECTION_OK && examine(target, pq, role, archive);

    if (!ok)
        error_set(error, "could not query database \"%s\": %s", PQdb(pq) ? PQdb(pq) : "",
                  pq ? PQerrorMessage(pq) : "out of memory");
    PQfinish(pq);
    return ok;
}

void target_free(Target *target)
{
    map_free(&target->tablespaces);
    arena_free(&target->arena);
}
