/* A shell command that runs beside this process, and gets a growing file on its standard input. */
#ifndef CUTOVER_FEED_H
#define CUTOVER_FEED_H

#include <sys/types.h>

#include "base/error.h"

/* All zeroes is one that has not been started. */
typedef struct Feed {
    pid_t pid; /* 0 once it has ended */
    int input;
    bool open; /* whether "input" is */
    uint64_t sent;
    int status; /* a shell's, once it has ended */
} Feed;

/* It gets a session of its own.  Its output goes to the file "output". */
bool feed_start(Feed *feed, const char *command, char *const *environment, const char *output,
                Error *error) MUST_CHECK;

/*
 * Sends as much of the file's first "size" bytes as the pipe takes, without waiting, and notices
 * the command's end.  Returns whether anything was sent.
 */
bool feed_advance(Feed *feed, int file, uint64_t size);

/* The command then reads the end of its input.  It may be repeated. */
void feed_close(Feed *feed);

#endif
