#include "io/query.h"

#include <libpq-fe.h>
#include <poll.h>
#include <stdlib.h>

#include "base/signals.h"
#include "plan/session.h"

static void ignore_notice(void *context, const char *message)
{
}

/* Where the results of one query go.  Each may be NULL. */
typedef struct Receiver {
    Rows *rows;
    void (*row)(void *context, Span line);
    void *context;
} Receiver;

static bool fail(const PGconn *pq, Error *error)
{
    return error_set(error, "%s", PQerrorMessage(pq));
}

static bool wait_for_input(PGconn *pq, Error *error)
{
    struct pollfd socket = {.fd = PQsocket(pq), .events = POLLIN};

    while (socket.fd >= 0 && poll(&socket, 1, SIGNALS_CHECK_MS) == 0)
        if (!signals_check(error))
            return false;
    return PQconsumeInput(pq) || fail(pq, error);
}

static bool read_copy(PGconn *pq, const Receiver *receiver, Error *error)
{
    char *line;

    for (int length; (length = PQgetCopyData(pq, &line, 1)) != -1;) {
        if (length < 0)
            return fail(pq, error);
        if (length == 0 && !wait_for_input(pq, error))
            return false;
        if (length > 0 && receiver->row != NULL)
            receiver->row(receiver->context, (Span){line, (size_t)length - 1});
        if (length > 0)
            PQfreemem(line);
    }
    return true;
}

static void keep_rows(const PGresult *result, Rows *rows)
{
    rows_free(rows);
    rows->columns = (size_t)PQnfields(result);
    rows->count = (size_t)PQntuples(result);
    for (int row = 0; row < PQntuples(result); row++)
        for (int column = 0; column < PQnfields(result); column++)
            args_add(&rows->values, PQgetvalue(result, row, column));
}

static bool execute(PGconn *pq, const char *sql, const Receiver *receiver, Error *error)
{
    bool ok = PQsendQuery(pq, sql) || fail(pq, error);

    while (ok) {
        if (PQisBusy(pq)) {
            ok = wait_for_input(pq, error);
            continue;
        }

        PGresult *result = PQgetResult(pq);
        ExecStatusType status = PQresultStatus(result);
        if (result == NULL)
            break;
        if (status == PGRES_COPY_OUT)
            ok = read_copy(pq, receiver, error);
        else if (status != PGRES_TUPLES_OK && status != PGRES_COMMAND_OK)
            ok = fail(pq, error);
        else if (receiver->rows != NULL)
            keep_rows(result, receiver->rows);
        PQclear(result);
    }
    return ok;
}

static bool run(const Endpoint *endpoint, const char *database, const char *const *queries,
                const Receiver *receiver, Error *error)
{
    PGconn *pq = connection_begin(endpoint, database, true);
    bool ok = PQstatus(pq) == CONNECTION_OK || fail(pq, error);
    Buf session = {0};

    PQsetNoticeProcessor(pq, ignore_notice, NULL);
    session_plain(major_of_version(PQserverVersion(pq)), &session);
    ok = ok && execute(pq, session.data, &(Receiver){0}, error);
    buf_free(&session);
    for (; ok && *queries != NULL; queries++)
        ok = execute(pq, *queries, receiver, error);
    if (!ok)
        error_set(error, "could not query database \"%s\": %s", PQdb(pq) ? PQdb(pq) : database,
                  buf_text(&error->message));
    PQfinish(pq);
    return ok;
}

bool query_run(const Endpoint *endpoint, const char *database, const char *const *queries,
               Rows *rows, Error *error)
{
    return run(endpoint, database, queries, &(Receiver){.rows = rows}, error);
}

bool query_copy(const Endpoint *endpoint, const char *database, const char *sql,
                void (*row)(void *context, Span line), void *context, Error *error)
{
    return run(endpoint, database, (const char *[]){sql, NULL},
               &(Receiver){.row = row, .context = context}, error);
}

bool query_one(const Endpoint *endpoint, const char *database, const char *sql, Rows *rows,
               Error *error)
{
    return query_run(endpoint, database, (const char *[]){sql, NULL}, rows, error);
}

static PGPing ping(const Endpoint *endpoint)
{
    return PQpingParams(
        (const char *[]){"host", "port", "user", "dbname", "connect_timeout", NULL},
        (const char *[]){endpoint->host, endpoint->port, endpoint->user, "template1", "10", NULL},
        0);
}

bool query_is_answered(const Endpoint *endpoint)
{
    return ping(endpoint) != PQPING_NO_RESPONSE;
}

bool query_is_accepted(const Endpoint *endpoint)
{
    return ping(endpoint) == PQPING_OK;
}

const char *rows_text(const Rows *rows, size_t row, size_t column)
{
    return row < rows->count && column < rows->columns
               ? rows->values.items[row * rows->columns + column]
               : "";
}

uint64_t rows_number(const Rows *rows, size_t row, size_t column)
{
    return strtoull(rows_text(rows, row, column), NULL, 10);
}

void rows_free(Rows *rows)
{
    args_free(&rows->values);
    *rows = (Rows){0};
}
