/* Passes pg_upgrade's output on, with the paths that stock would have shown. */
#ifndef UPGRADE_RELAY_H
#define UPGRADE_RELAY_H

#include "report/progress.h"
#include "upgrade/run_context.h"

typedef struct Relay {
    const RunContext *context;
    Progress *progress; /* or NULL */

    Buf unprinted[2]; /* by stream: perhaps the start of a temporary path, or of a line */
    bool lost_stdout;
} Relay;

/*
 * Writes to standard output or standard error.  With "last", nothing is held back.  Returns 0,
 * or the errno of the first write to standard output that fails; that is not written to again.
 */
int relay_write(Relay *relay, int fd, Span bytes, bool last) MUST_CHECK;

#endif
