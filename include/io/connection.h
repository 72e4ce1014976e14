/* One asynchronous libpq connection on a libuv loop. */
#ifndef IO_CONNECTION_H
#define IO_CONNECTION_H

#include <uv.h>

#include "base/error.h"

/* Where and how to connect.  NULL leaves a field to libpq and the environment. */
typedef struct Endpoint {
    const char *host;
    const char *port;
    const char *user;
    const char *password;
    const char *options;
    const char *conninfo; /* a database's name or a connection string, which overrides the above */
} Endpoint;

/* The answer of something that is asked for more. */
typedef enum Supplied {
    SUPPLY_MORE,
    SUPPLY_WAIT, /* ask again after being resumed */
    SUPPLY_END,
    SUPPLY_FAILED,
} Supplied;

typedef enum Outcome {
    OUTCOME_OK,
    OUTCOME_FAILED,      /* the server refused a statement */
    OUTCOME_LOST,        /* the connection broke, so that nothing is known of the query */
    OUTCOME_UNCONNECTED, /* no connection was made, and nothing was sent */
} Outcome;

typedef struct ConnectionEvents {
    /* Ends a connection attempt or a query.  The connection may be closed from here. */
    void (*done)(void *context, Outcome outcome, const Error *error);

    /* One line of COPY TO STDOUT, without its newline. */
    void (*row)(void *context, Span line);
    /* A result whose first two columns are as RENDER_MARK_COLUMN describes. */
    void (*mark)(void *context, const char *mark, double time);
    void (*notice)(void *context, const char *message); /* may be NULL */

    /* The next bytes for COPY FROM STDIN, valid until the next call. */
    Supplied (*copy_data)(void *context, Span *bytes, Error *error);

    /* How many rows that COPY took.  False ends the query as OUTCOME_LOST. */
    bool (*copied)(void *context, uint64_t rows, Error *error);
    void *context;
} ConnectionEvents;

typedef struct Connection Connection;

/* No event is ever delivered from inside these calls. */
Connection *connection_open(uv_loop_t *loop, const Endpoint *endpoint, const char *database,
                            ConnectionEvents events) NEVER_NULL;

/* Sends statements as one simple query.  Results other than COPY rows and marks are discarded. */
void connection_send(Connection *connection, const char *sql);

/* The same as the first query of a connection, which then has the settings of session_plain(). */
void connection_send_plain(Connection *connection, const char *sql);

/* Sends one statement, whose $1 is these bytes. */
void connection_send_bytes(Connection *connection, const char *sql, Span bytes);

/* Asks for COPY data again, after SUPPLY_WAIT. */
void connection_resume(Connection *connection);

/* Asks the server to cancel the query, if there is one.  It blocks until the server has heard. */
void connection_cancel(const Connection *connection);

/* No event follows.  The memory is freed on a later turn of the loop. */
void connection_close(Connection *connection);

/*
 * The password that libpq finds for this endpoint, in the arena; or NULL.  A password file may
 * name the socket directory, and so not apply when the same server is reached by another.
 */
char *connection_find_password(Arena *arena, const Endpoint *endpoint, const char *database);

/* The process that serves the connection, or 0. */
int connection_backend(const Connection *connection);

/* For blocking callers: libpq's connection, made or only begun. */
struct pg_conn *connection_begin(const Endpoint *endpoint, const char *database, bool wait);

#endif
