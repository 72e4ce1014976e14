/* The duties of process 1, which pg_hoist is in a container. */
#ifndef CLI_INIT_H
#define CLI_INIT_H

#include <stdbool.h>

/*
 * Process 1 inherits every orphan, the postmasters among them, and must reap them.  So it forks:
 * the child returns false and does the work, while the parent forwards signals and reaps, and
 * returns true with the child's exit status.  Any other process just returns false.
 */
bool init_serve(int *status);

#endif
