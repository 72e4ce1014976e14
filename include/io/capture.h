/* Programs that are run to their end, blocking, and what they print. */
#ifndef IO_CAPTURE_H
#define IO_CAPTURE_H

#include "io/process.h"

/*
 * Runs a program to its end, outside any loop, and collects its stdout and stderr.  If a signal
 * that stops the run is pending, the program gets SIGTERM, and is still waited for.  Its
 * messages are in English, so that they can be searched.
 */
bool capture_program(char *const *arguments, char *const *environment, Buf *output,
                     Error *error) MUST_CHECK;

/*
 * The same in the user's language, and in a session of its own, where no signal to this process or
 * its group can reach it.
 */
bool capture_detached(char *const *arguments, bool interruptible, Buf *output,
                      Error *error) MUST_CHECK;

typedef struct CaptureTick {
    void (*call)(void *context); /* many times a second while the program runs; or NULL */
    void *context;
} CaptureTick;

/* Makes that call, if there is one. */
void capture_tick(CaptureTick tick);

/* All zeroes is a program that is simply waited for. */
typedef struct CaptureOptions {
    char *const *environment;
    const char *name; /* in messages, if not the program's own */
    bool own_session;
    bool shares_stdio;
    const Watcher *watcher; /* or NULL */
    CaptureTick tick;

    /* Reasons to send it SIGTERM.  Only the last is no failure. */
    bool interruptible;
    uint64_t seconds;
    const char *until; /* it has printed this */

    /* Asked every few milliseconds.  Once it is true, the program is killed and has succeeded. */
    bool (*has_done)(const void *subject, int pid);
    const void *subject;
} CaptureOptions;

/* The general form of the two above. */
bool capture_run(char *const *arguments, CaptureOptions options, Buf *output,
                 Error *error) MUST_CHECK;

#endif
