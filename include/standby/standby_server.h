/* What "standby --restart" asks of the old server and of the new one. */
#ifndef STANDBY_STANDBY_SERVER_H
#define STANDBY_STANDBY_SERVER_H

#include "service/service.h"

/*
 * Finds the running old server, and refuses one that cannot be asked or upgraded.  "ahead" says
 * that the primary has not been stopped yet.
 */
bool standby_server_open(Service *service, bool ahead, Error *error) MUST_CHECK;

/* Has it write a restartpoint, which leaves its shutdown less to do. */
bool standby_server_flush(Service *service, Error *error) MUST_CHECK;

/* Once the new cluster has its configuration: notes the options that both will be started with. */
bool standby_server_note_options(Service *service, Error *error) MUST_CHECK;

/* Each of these waits no longer than the time limit. */
bool standby_server_await_replay(Service *service, const char *checkpoint, Error *error) MUST_CHECK;
bool standby_server_await_streaming(Service *service, Error *error) MUST_CHECK;

#endif
