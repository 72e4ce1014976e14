/*
 * Blocking queries, for the few that are asked while nothing else is under way.  They give up if
 * a signal that stops the run is pending.
 */
#ifndef IO_QUERY_H
#define IO_QUERY_H

#include "io/connection.h"

/* All zeroes is an empty result. */
typedef struct Rows {
    Args values; /* row by row; NULL reads as an empty string */
    size_t columns;
    size_t count;
} Rows;

/* Options for an endpoint, which undo what a database or a role may have set. */
#define QUERY_AS_SUPERUSER "-c default_transaction_read_only=off -c role=none"

/* For a server in service, where a statement must wait neither for a standby nor for a client. */
#define QUERY_WITHOUT_WAITING QUERY_AS_SUPERUSER " -c synchronous_commit=local -c lock_timeout=10s"

/* A connection for several queries.  All zeroes is a closed one. */
typedef struct QuerySession {
    struct pg_conn *pq;
    double deadline; /* by clock_now(), at which a query is canceled; 0 for none */
} QuerySession;

/* Call query_close() either way. */
bool query_open(QuerySession *session, const Endpoint *endpoint, const char *database,
                Error *error) MUST_CHECK;

/* The same without the session's settings, which a replication connection to 10 does not take. */
bool query_connect(QuerySession *session, const Endpoint *endpoint, const char *database,
                   Error *error) MUST_CHECK;

/* "rows", unless NULL, is replaced by the last result, and is left alone if there is none. */
bool query_execute(QuerySession *session, const char *sql, Rows *rows, Error *error) MUST_CHECK;

/* The two halves of query_execute(). */
bool query_send(QuerySession *session, const char *sql, Error *error) MUST_CHECK;
bool query_finish(QuerySession *session, Rows *rows, Error *error) MUST_CHECK;

int query_socket(const QuerySession *session);
int query_backend(const QuerySession *session);
void query_close(QuerySession *session);

/*
 * Connects, runs each of the queries by itself, and disconnects.  The list ends with NULL.
 * "rows", unless NULL, is replaced by the result of the last.  Text is in the database's encoding.
 */
bool query_run(const Endpoint *endpoint, const char *database, const char *const *queries,
               Rows *rows, Error *error) MUST_CHECK;
bool query_one(const Endpoint *endpoint, const char *database, const char *sql, Rows *rows,
               Error *error) MUST_CHECK;

/* The same for statements that COPY TO STDOUT.  Lines come without their newline. */
bool query_copy(const Endpoint *endpoint, const char *database, const char *sql,
                void (*row)(void *context, Span line), void *context, Error *error) MUST_CHECK;

/* Whether a server is there, even one that would refuse the connection. */
bool query_is_answered(const Endpoint *endpoint);

/* Whether it takes connections, be it only with a password. */
bool query_is_accepted(const Endpoint *endpoint);

const char *rows_text(const Rows *rows, size_t row, size_t column);
uint64_t rows_number(const Rows *rows, size_t row, size_t column);
void rows_free(Rows *rows);

#endif
