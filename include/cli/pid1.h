/* The duties of process 1, which pg_hoist is in a container. */
#ifndef CLI_PID1_H
#define CLI_PID1_H

#include <stdbool.h>

/*
 * Process 1 inherits every orphan, the postmasters among them, and must reap them.  So it forks:
 * the child returns false and does the work, while the parent forwards signals and reaps, and
 * returns true with the child's exit status.  Any other process just returns false.
 */
bool pid1_serve(int *status);

#endif
