/*
 * pg_upgrade transfers files on one processor, and for each relation looks for three more that
 * mostly do not exist.  A thread looks them up first, so that the kernel has the answers.  It reads
 * no file, and nothing depends on how far it gets.
 */
#ifndef UPGRADE_LOOK_AHEAD_H
#define UPGRADE_LOOK_AHEAD_H

#include <stdatomic.h>
#include <stdbool.h>
#include <uv.h>

/* All zeroes is one that has not been started. */
typedef struct LookAhead {
    const char *datadir; /* borrowed */
    uv_thread_t thread;
    bool started;
    atomic_bool stopping;
} LookAhead;

void look_ahead_start(LookAhead *ahead, const char *old_datadir);
void look_ahead_stop(LookAhead *ahead);

#endif
