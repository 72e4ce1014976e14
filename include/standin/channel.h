/*
 * How a stand-in hands its call to the parent: a Unix socket in the run's private directory.
 *
 * A request is NUL-terminated words: the side, "first" or "again", PGOPTIONS, and the command
 * line.  The stand-in then shuts down its sending side.  A reply is such words too: "exit", a
 * status and text for pg_upgrade's log; "exec" and a command line; or "try" and a command line,
 * after whose failure the stand-in asks again.
 */
#ifndef STANDIN_CHANNEL_H
#define STANDIN_CHANNEL_H

#include "standin/call.h"

typedef struct Channel Channel;

/* Lives until it is answered. */
typedef struct Request {
    Call call;
    bool from_old_side;

    Channel *channel;
    uv_pipe_t pipe;
    uv_write_t write;
    Buf bytes;
    struct Request *next;
} Request;

/* Requests from any other user are dropped.  NULL on failure. */
Channel *channel_listen(uv_loop_t *loop, const char *run_directory,
                        void (*received)(void *context, Request *request), void *context,
                        Error *error);

/* Drops the requests that are not answered yet. */
void channel_close(Channel *channel);

void channel_reply_exit(Request *request, int status, const char *text);
void channel_reply_exec(Request *request, const Args *arguments);
void channel_reply_try(Request *request, const Args *arguments);

/* Marks the point after which pg_hoist may not fail the run: stand-ins then ask no more. */
bool channel_retire(const char *run_directory, Error *error) MUST_CHECK;
bool channel_is_retired(const char *run_directory);

/* The stand-in's side.  Blocks until the reply, whose words it adds to "reply". */
bool channel_ask(const char *run_directory, bool from_old_side, const Call *call, Args *reply,
                 Error *error) MUST_CHECK;

#endif
