/* Finding and stopping servers by their pid files. */
#ifndef SERVER_POSTMASTER_H
#define SERVER_POSTMASTER_H

#include <time.h>

#include "io/connection.h"

/* Fills in a NULL host and a NULL port, in the arena.  False if no server has a pid file there. */
bool postmaster_find_endpoint(Arena *arena, const char *datadir, Endpoint *endpoint);

/* The running server's process, or 0. */
int postmaster_process(const char *datadir);

bool postmaster_is_running(const char *datadir);

/* Before 10 the pid file does not tell, and these are false. */
bool postmaster_is_starting(const char *datadir);
bool postmaster_is_stopping(const char *datadir);

/* Whether the options of the last start have that text in them. */
bool postmaster_has_option(const char *datadir, const char *text);

/* Whether its last start was in upgrade mode. */
bool postmaster_was_upgrading(const char *datadir);

/* Adds the arguments of the server's last start. */
void postmaster_arguments(const char *datadir, Args *out);

/* The same but for -D, as shell text in the arena. */
const char *postmaster_options(Arena *arena, const char *datadir) NEVER_NULL;

/* Whether it takes connections.  Before 10 the pid file does not tell, and this is false. */
bool postmaster_is_ready(const char *datadir);

/* Whether a server runs there outside upgrade mode, or was so started since the given time. */
bool postmaster_has_served(const char *datadir, time_t since);

/*
 * Stops the servers in these data directories that were started in upgrade mode since the given
 * time, and waits for them.  No other server is touched.  They are stopped in fast mode, which
 * leaves them cleanly shut down; only a "disposable" new one is killed if it hangs.  False if one
 * is still running.
 */
bool postmaster_stop_both(const char *old_datadir, const char *new_datadir, bool disposable,
                          time_t since);

#endif
