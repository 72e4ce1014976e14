/* Child processes, always started from an argument vector. */
#ifndef IO_PROCESS_H
#define IO_PROCESS_H

#include <uv.h>

#include "base/error.h"

typedef struct Process Process;

/* Told of each child's process group as it starts and ends, to kill it if this process dies. */
typedef struct Watcher {
    void (*changed)(void *context, int group, bool running);
    void *context;
} Watcher;

typedef struct ProcessSpec {
    char *const *arguments;   /* the first is the program's path */
    char *const *environment; /* NULL for this process's own */
    const char *directory;    /* to work in; or NULL */

    /* Receive the output as it comes.  Without "errors", stderr joins stdout. */
    void (*output)(void *context, Span bytes);
    void (*errors)(void *context, Span bytes);

    /* Called once, after the last output.  "status" is a shell's: 128 + N for signal N. */
    void (*exited)(void *context, int status);
    void *context;

    /* If not NULL, the child leads a session of its own, and is signalled as a group. */
    const Watcher *watcher;
    bool own_session;  /* even without a watcher */
    bool shares_stdio; /* its stdin and stderr are this process's */
} ProcessSpec;

/* NULL on failure, and then no callback follows.  The handle is invalid after "exited". */
Process *process_start(uv_loop_t *loop, const ProcessSpec *spec, Error *error);

/* 0 once it has ended, since the number may then be given to another. */
int process_id(const Process *process);

/* Kills it, and with a watcher also its group as process_kill_group() does.  Accepts NULL. */
void process_kill(const Process *process);

/*
 * Kills a process and the group that it leads, but no server in it.  Before 12, pg_ctl leaves the
 * postmaster in its caller's group, and a crash would empty the old cluster's unlogged tables.
 */
void process_kill_group(int leader);

/* Copies this process's environment, if "environment" is empty, and sets or removes a variable. */
void process_set_variable(Args *environment, const char *name, const char *value);

/*
 * Asks in the same way for messages that are not translated.  No category of the locale changes, so
 * initdb still chooses the same ones.  A server inherits this, so it is not for one in service.
 */
void process_ask_for_english(Args *environment);

/* Sets an error such as 'pg_dump exited with status 1'. */
bool process_error(Error *error, const char *program, int status);

/* False for a zombie too. */
bool process_is_alive(int pid);

/* Whether that is its working directory, as a data directory is for a server's processes. */
bool process_works_in(int pid, const char *directory);

/* In bytes; 0 if the system does not tell. */
uint64_t process_private_memory(int pid);

#endif
