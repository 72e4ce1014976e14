#include "io/query.h"

#include <libpq-fe.h>
#include <poll.h>
#include <stdlib.h>

#include "base/clock.h"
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

/* A backend that waits for a lock or a standby does not notice that its client has gone. */
static bool cancel(const QuerySession *session)
{
    PGcancel *request = PQgetCancel(session->pq);
    char message[256];

    if (request != NULL)
        PQcancel(request, message, sizeof(message));
    PQfreeCancel(request);
    return false;
}

static bool wait_for_input(const QuerySession *session, Error *error)
{
    struct pollfd socket = {.fd = PQsocket(session->pq), .events = POLLIN};

    while (socket.fd >= 0 && poll(&socket, 1, SIGNALS_CHECK_MS) == 0) {
        if (!signals_check(error))
            return false;
        if (session->deadline > 0 && clock_now() >= session->deadline)
            return cancel(session) || error_set(error, "the time limit has passed");
    }
    return PQconsumeInput(session->pq) || fail(session->pq, error);
}

static bool read_copy(const QuerySession *session, const Receiver *receiver, Error *error)
{
    char *line;

    for (int length; (length = PQgetCopyData(session->pq, &line, 1)) != -1;) {
        if (length < 0)
            return fail(session->pq, error);
        if (length == 0 && !wait_for_input(session, error))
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

/* After a statement has failed, the rest is still read, so that the session can be used again. */
static bool receive(const QuerySession *session, const Receiver *receiver, Error *error)
{
    PGconn *pq = session->pq;
    bool refused = false;
    bool ok = true;

    while (ok) {
        if (PQisBusy(pq)) {
            ok = wait_for_input(session, error);
            continue;
        }

        PGresult *result = PQgetResult(pq);
        ExecStatusType status = PQresultStatus(result);
        if (result == NULL)
            break;
        if (status == PGRES_COPY_OUT)
            ok = read_copy(session, receiver, error);
        else if (status != PGRES_TUPLES_OK && status != PGRES_COMMAND_OK)
            refused = !fail(pq, error);
        else if (receiver->rows != NULL)
            keep_rows(result, receiver->rows);
        PQclear(result);
    }
    return ok && !refused;
}

bool query_send(QuerySession *session, const char *sql, Error *error)
{
    return PQsendQuery(session->pq, sql) || fail(session->pq, error);
}

bool query_finish(QuerySession *session, Rows *rows, Error *error)
{
    return receive(session, &(Receiver){.rows = rows}, error);
}

bool query_execute(QuerySession *session, const char *sql, Rows *rows, Error *error)
{
    return query_send(session, sql, error) && query_finish(session, rows, error);
}

bool query_connect(QuerySession *session, const Endpoint *endpoint, const char *database,
                   Error *error)
{
    session->pq = connection_begin(endpoint, database, true);
    PQsetNoticeProcessor(session->pq, ignore_notice, NULL);
    return PQstatus(session->pq) == CONNECTION_OK || fail(session->pq, error);
}

bool query_open(QuerySession *session, const Endpoint *endpoint, const char *database, Error *error)
{
    Buf settings = {0};

    if (!query_connect(session, endpoint, database, error))
        return false;
    session_plain(major_of_version(PQserverVersion(session->pq)), &settings);

    bool ok = query_execute(session, settings.data, NULL, error);
    buf_free(&settings);
    return ok;
}

int query_socket(const QuerySession *session)
{
    return PQsocket(session->pq);
}

int query_backend(const QuerySession *session)
{
    return PQbackendPID(session->pq);
}

void query_close(QuerySession *session)
{
    PQfinish(session->pq);
    session->pq = NULL;
}

static bool run(const Endpoint *endpoint, const char *database, const char *const *queries,
                const Receiver *receiver, Error *error)
{
    QuerySession session = {0};
    bool ok = query_open(&session, endpoint, database, error);

    for (; ok && *queries != NULL; queries++)
        ok = query_send(&session, *queries, error) && receive(&session, receiver, error);
    if (!ok)
        error_set(error, "could not query database \"%s\": %s",
                  PQdb(session.pq) ? PQdb(session.pq) : database, buf_text(&error->message));
    query_close(&session);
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
