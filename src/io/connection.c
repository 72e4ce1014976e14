#include "io/connection.h"

#include <libpq-fe.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "plan/render.h"
#include "plan/session.h"

typedef enum State {
    STATE_CONNECTING,
    STATE_IDLE,
    STATE_QUERY,
    STATE_COPY_OUT,
    STATE_COPY_IN,
    STATE_CLOSED,
} State;

/* A blocking attempt to connect, on a thread.  It has its own copy of all that it reads. */
typedef struct Attempt {
    uv_work_t work;
    Connection *connection; /* NULL once that is closed */
    Arena arena;
    Endpoint endpoint;
    const char *database;
    PGconn *pq;
} Attempt;

struct Connection {
    uv_loop_t *loop;
    PGconn *pq; /* NULL during an attempt, and if libpq had no memory for it */
    Attempt *attempt;
    ConnectionEvents events;
    State state;
    uv_poll_t *poll; /* NULL while no socket is watched */
    uv_timer_t soon; /* reports a failure that was found inside a call */
    bool starved;    /* COPY waits for its data */
    bool copied;     /* the next result is that of a COPY FROM STDIN */
    bool broken;     /* the query cannot be carried on */
    Outcome outcome; /* of the current query so far */
    Error error;
};

static void on_socket(uv_poll_t *poll, int status, int events);

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

/* libuv must stop watching a socket before libpq closes it. */
static void unwatch(Connection *connection)
{
    if (connection->poll != NULL)
        uv_close((uv_handle_t *)connection->poll, free_handle);
    connection->poll = NULL;
}

static bool watch(Connection *connection, int events)
{
    if (connection->poll == NULL) {
        uv_poll_t *poll = mem_alloc(1, sizeof(*poll));

        if (PQsocket(connection->pq) < 0 ||
            uv_poll_init_socket(connection->loop, poll, PQsocket(connection->pq)) != 0) {
            free(poll);
            return false;
        }
        poll->data = connection;
        connection->poll = poll;
    }
    return uv_poll_start(connection->poll, events, on_socket) == 0;
}

static void finish(Connection *connection)
{
    connection->state = STATE_IDLE;
    if (connection->poll != NULL)
        uv_poll_stop(connection->poll);
    connection->events.done(connection->events.context, connection->outcome, &connection->error);
}

/* The server's last words, if it had any, say more than libpq's. */
static void note_broken(Connection *connection)
{
    const char *message = connection->pq ? PQerrorMessage(connection->pq) : "out of memory";

    unwatch(connection);
    connection->broken = true;
    connection->outcome =
        connection->state == STATE_CONNECTING ? OUTCOME_UNCONNECTED : OUTCOME_LOST;
    if (!error_is_set(&connection->error))
        error_set(&connection->error, "%s", text_is_empty(message) ? "connection lost" : message);
}

static void on_soon(uv_timer_t *timer)
{
    finish(timer->data);
}

static void break_soon(Connection *connection)
{
    note_broken(connection);
    uv_timer_start(&connection->soon, on_soon, 0, 0);
}

static void note_failure(Connection *connection, const PGresult *result)
{
    const char *severity = PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    const char *detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
    const char *context = PQresultErrorField(result, PG_DIAG_CONTEXT);
    const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);

    if (connection->outcome != OUTCOME_OK)
        return;
    connection->outcome = state == NULL || text_is(severity, "FATAL") || text_is(severity, "PANIC")
                              ? OUTCOME_LOST
                              : OUTCOME_FAILED;
    error_set(&connection->error, "%s", message ? message : PQresultErrorMessage(result));
    if (detail != NULL)
        error_detail(&connection->error, "%s", detail);
    if (context != NULL)
        error_detail(&connection->error, "Context: %s", context);
    if (hint != NULL)
        error_hint(&connection->error, "%s", hint);
}

/* False while more rows are to come. */
static bool read_rows(Connection *connection)
{
    char *line;
    int length;

    while ((length = PQgetCopyData(connection->pq, &line, 1)) > 0) {
        connection->events.row(connection->events.context, (Span){line, (size_t)length - 1});
        PQfreemem(line);
    }
    if (length == -1)
        connection->state = STATE_QUERY;
    else if (length < 0)
        note_broken(connection);
    return length == -1;
}

/*
 * libpq's buffer is empty here, so when it takes nothing, it lacks memory and not a writable
 * socket, and waiting would not help.
 */
static Supplied put_rows(Connection *connection, Error *error)
{
    Span bytes;
    Supplied supplied = connection->events.copy_data(connection->events.context, &bytes, error);

    if (supplied != SUPPLY_MORE ||
        PQputCopyData(connection->pq, bytes.start, (int)bytes.length) == 1)
        return supplied;
    error_set(error, "could not send data to the server: %s", PQerrorMessage(connection->pq));
    return SUPPLY_FAILED;
}

/* False while more is to be sent.  Nothing is asked for while the socket is behind. */
static bool write_rows(Connection *connection)
{
    Error error = {0};
    Supplied supplied = SUPPLY_MORE;
    int unsent = 0;

    while (supplied == SUPPLY_MORE && (unsent = PQflush(connection->pq)) == 0)
        supplied = put_rows(connection, &error);

    /* This says more than the server's complaint about the rows that came before it. */
    if (supplied == SUPPLY_FAILED) {
        connection->outcome = OUTCOME_FAILED;
        error_copy(&connection->error, &error);
    }

    bool ends = supplied == SUPPLY_END || supplied == SUPPLY_FAILED;
    const char *complaint = supplied == SUPPLY_FAILED ? buf_text(&error.message) : NULL;
    if (unsent < 0 || (ends && PQputCopyEnd(connection->pq, complaint) != 1))
        note_broken(connection);
    else if (ends)
        connection->state = STATE_QUERY;
    connection->copied = supplied == SUPPLY_END;
    connection->starved = supplied == SUPPLY_WAIT;
    error_clear(&error);
    return connection->state == STATE_QUERY;
}

/* The server runs on meanwhile, and may have committed, so a wrong count is no mere failure. */
static void check_copied(Connection *connection, PGresult *result)
{
    if (!connection->events.copied(connection->events.context,
                                   strtoull(PQcmdTuples(result), NULL, 10), &connection->error))
        note_broken(connection);
}

/* False while more results are to come. */
static bool read_results(Connection *connection)
{
    while (connection->state == STATE_QUERY ||
           (connection->state == STATE_COPY_OUT ? read_rows : write_rows)(connection)) {
        if (connection->broken || PQisBusy(connection->pq))
            return false;

        PGresult *result = PQgetResult(connection->pq);
        if (result == NULL)
            return true;
        switch (PQresultStatus(result)) {
        case PGRES_TUPLES_OK:
            if (PQnfields(result) >= 2 && PQntuples(result) == 1 &&
                text_is(PQfname(result, 0), RENDER_MARK_COLUMN))
                connection->events.mark(connection->events.context, PQgetvalue(result, 0, 0),
                                        strtod(PQgetvalue(result, 0, 1), NULL));
            break;
        case PGRES_COMMAND_OK:
            if (connection->copied)
                check_copied(connection, result);
            break;
        case PGRES_EMPTY_QUERY:
            break;
        case PGRES_COPY_OUT:
            connection->state = STATE_COPY_OUT;
            break;
        case PGRES_COPY_IN:
            connection->state = STATE_COPY_IN;
            break;
        default:
            note_failure(connection, result);
        }
        connection->copied = false;
        PQclear(result);
    }
    return false;
}

static bool flush_and_watch(Connection *connection)
{
    int unsent = PQflush(connection->pq);

    return unsent >= 0 &&
           watch(connection, UV_READABLE | (unsent || (connection->state == STATE_COPY_IN &&
                                                       !connection->starved)
                                                ? UV_WRITABLE
                                                : 0));
}

/* False when the query is over. */
static bool advance_query(Connection *connection)
{
    bool alive = PQconsumeInput(connection->pq) && PQstatus(connection->pq) == CONNECTION_OK;

    if (!alive)
        unwatch(connection);

    bool complete = read_results(connection);
    if (alive && !complete && !connection->broken && flush_and_watch(connection))
        return true;
    if (!alive || !complete)
        note_broken(connection);
    return false;
}

/* False when the attempt is over.  libpq may move on to another socket at any step. */
static bool advance_connect(Connection *connection)
{
    unwatch(connection);

    PostgresPollingStatusType status = PQconnectPoll(connection->pq);
    if (status == PGRES_POLLING_OK && PQsetnonblocking(connection->pq, 1) == 0)
        return false;
    if ((status == PGRES_POLLING_READING && watch(connection, UV_READABLE)) ||
        (status == PGRES_POLLING_WRITING && watch(connection, UV_WRITABLE)))
        return true;
    note_broken(connection);
    return false;
}

/* On a socket error, too, the next libpq call is what finds the cause. */
static void on_socket(uv_poll_t *poll, int status, int events)
{
    Connection *connection = poll->data;

    if (!(connection->state == STATE_CONNECTING ? advance_connect : advance_query)(connection))
        finish(connection);
}

static void on_notice(void *context, const char *message)
{
    const Connection *connection = context;

    if (connection->state != STATE_CLOSED && connection->events.notice != NULL)
        connection->events.notice(connection->events.context, message);
}

/* Only the first dbname is ever expanded, so a name that looks like a connection string stays a
 * name. */
PGconn *connection_begin(const Endpoint *endpoint, const char *database, bool wait)
{
    const char *const keywords[] = {"host",    "port",   "user",   "password",
                                    "options", "dbname", "dbname", "fallback_application_name",
                                    NULL};
    const char *const values[] = {endpoint->host,     endpoint->port,    endpoint->user,
                                  endpoint->password, endpoint->options, endpoint->conninfo,
                                  database,           "pg_hoist",        NULL};

    return (wait ? PQconnectdbParams : PQconnectStartParams)(keywords, values,
                                                             !text_is_empty(endpoint->conninfo));
}

static bool has_timeout(PGconn *pq)
{
    PQconninfoOption *options = PQconninfo(pq);
    bool found = false;

    for (const PQconninfoOption *each = options; each != NULL && each->keyword != NULL; each++)
        if (text_is(each->keyword, "connect_timeout") && each->val != NULL)
            found = strtol(each->val, NULL, 10) > 0;
    PQconninfoFree(options);
    return found;
}

static void attempt_in_thread(uv_work_t *work)
{
    Attempt *attempt = container_of(work, Attempt, work);

    attempt->pq = connection_begin(&attempt->endpoint, attempt->database, true);
}

static void on_attempted(uv_work_t *work, int status)
{
    Attempt *attempt = container_of(work, Attempt, work);
    Connection *connection = attempt->connection;
    PGconn *pq = attempt->pq;

    arena_free(&attempt->arena);
    free(attempt);
    if (connection == NULL) {
        PQfinish(pq);
        return;
    }
    connection->attempt = NULL;
    connection->pq = pq;
    if (PQstatus(pq) != CONNECTION_OK || PQsetnonblocking(pq, 1) != 0)
        note_broken(connection);
    else
        PQsetNoticeProcessor(pq, on_notice, connection);
    uv_timer_start(&connection->soon, on_soon, 0, 0);
}

/*
 * Only libpq's blocking call obeys connect_timeout, and only it can go on from a silent address to
 * the next.  The timeout bounds how long the thread is kept.
 */
static void start_attempt(Connection *connection, const Endpoint *endpoint, const char *database)
{
    Attempt *attempt = mem_alloc(1, sizeof(*attempt));
    Arena *arena = &attempt->arena;

    PQfinish(connection->pq);
    connection->pq = NULL;
    connection->attempt = attempt;
    attempt->connection = connection;
    attempt->database = arena_strdup_or_null(arena, database);
    attempt->endpoint = (Endpoint){.host = arena_strdup_or_null(arena, endpoint->host),
                                   .port = arena_strdup_or_null(arena, endpoint->port),
                                   .user = arena_strdup_or_null(arena, endpoint->user),
                                   .password = arena_strdup_or_null(arena, endpoint->password),
                                   .options = arena_strdup_or_null(arena, endpoint->options),
                                   .conninfo = arena_strdup_or_null(arena, endpoint->conninfo)};

    int result = uv_queue_work(connection->loop, &attempt->work, attempt_in_thread, on_attempted);
    if (result != 0) {
        error_set(&connection->error, "could not start to connect: %s", uv_strerror(result));
        on_attempted(&attempt->work, result);
    }
}

Connection *connection_open(uv_loop_t *loop, const Endpoint *endpoint, const char *database,
                            ConnectionEvents events)
{
    Connection *connection = mem_alloc(1, sizeof(*connection));

    connection->loop = loop;
    connection->events = events;
    uv_timer_init(loop, &connection->soon);
    connection->soon.data = connection;
    connection->pq = connection_begin(endpoint, database, false);

    /* Only a connection that has been begun tells its options, with those of a service file. */
    if (PQstatus(connection->pq) != CONNECTION_BAD && has_timeout(connection->pq))
        start_attempt(connection, endpoint, database);
    else if (PQstatus(connection->pq) == CONNECTION_BAD || !watch(connection, UV_WRITABLE))
        break_soon(connection);
    else
        PQsetNoticeProcessor(connection->pq, on_notice, connection);
    return connection;
}

static void begin_query(Connection *connection, bool sent)
{
    connection->state = STATE_QUERY;
    connection->outcome = OUTCOME_OK;
    error_clear(&connection->error);
    if (!sent || !flush_and_watch(connection))
        break_soon(connection);
}

void connection_send(Connection *connection, const char *sql)
{
    begin_query(connection, PQsendQuery(connection->pq, sql));
}

void connection_send_plain(Connection *connection, const char *sql)
{
    Buf all = {0};

    session_plain(major_of_version(PQserverVersion(connection->pq)), &all);
    buf_add_text(&all, sql);
    connection_send(connection, all.data);
    buf_free(&all);
}

void connection_send_bytes(Connection *connection, const char *sql, Span bytes)
{
    static const Oid bytea = 17;
    static const int binary = 1;
    int length = (int)bytes.length;

    begin_query(connection, PQsendQueryParams(connection->pq, sql, 1, &bytea, &bytes.start, &length,
                                              &binary, 0));
}

void connection_resume(Connection *connection)
{
    if (connection->state != STATE_COPY_IN || connection->outcome != OUTCOME_OK)
        return;
    connection->starved = false;
    if (!flush_and_watch(connection))
        break_soon(connection);
}

void connection_cancel(const Connection *connection)
{
    char complaint[256];

    if (connection->state == STATE_CONNECTING || connection->state == STATE_IDLE)
        return;

    PGcancel *request = PQgetCancel(connection->pq);
    if (request != NULL && !PQcancel(request, complaint, sizeof(complaint)))
        log_line("warning: could not cancel the query of process %d: %s",
                 connection_backend(connection), complaint);
    PQfreeCancel(request);
}

static void on_closed(uv_handle_t *timer)
{
    Connection *connection = timer->data;

    error_clear(&connection->error);
    free(connection);
}

void connection_close(Connection *connection)
{
    connection->state = STATE_CLOSED;
    if (connection->attempt != NULL) {
        connection->attempt->connection = NULL;
        (void)uv_cancel((uv_req_t *)&connection->attempt->work);
    }
    unwatch(connection);
    PQfinish(connection->pq);
    uv_close((uv_handle_t *)&connection->soon, on_closed);
}

char *connection_find_password(Arena *arena, const Endpoint *endpoint, const char *database)
{
    PGconn *pq = connection_begin(endpoint, database, false);
    char *password = text_is_empty(PQpass(pq)) ? NULL : arena_strdup(arena, PQpass(pq));

    PQfinish(pq);
    return password;
}

int connection_backend(const Connection *connection)
{
    return PQbackendPID(connection->pq);
}
