/* Delivers the first signal that stops a run to a loop.  A second one ends the process. */
#ifndef IO_INTERRUPTION_H
#define IO_INTERRUPTION_H

#include <uv.h>

#include "base/signals.h"

typedef struct Interruption {
    int signal_number; /* 0 until it has come */
    void (*arrived)(struct Interruption *interruption);
    uv_signal_t handles[SIGNALS_STOPPING_COUNT];
    size_t count;
} Interruption;

/* It does not keep the loop running. */
void interruption_watch(Interruption *interruption, uv_loop_t *loop,
                        void (*arrived)(Interruption *interruption));

/* Accepts one that is all zeroes, or closed.  The loop must run once more. */
void interruption_close(Interruption *interruption);

#endif
