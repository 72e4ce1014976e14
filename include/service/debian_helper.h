/* The process that stops and starts Debian's clusters, as root if the caller was. */
#ifndef SERVICE_DEBIAN_HELPER_H
#define SERVICE_DEBIAN_HELPER_H

#include <sys/types.h>

#include "io/capture.h"

typedef enum DebianVerb {
    DEBIAN_STOP_OLD,
    DEBIAN_START_OLD,
    DEBIAN_START_NEW,
    DEBIAN_RELOAD_SYSTEMD,
} DebianVerb;

/* Set the first three, and the rest to zero.  Once it runs, it takes nothing but a verb. */
typedef struct DebianHelper {
    const char *name;
    const char *old_version;
    const char *new_version;

    bool privileged; /* it is root */
    pid_t pid;
    int socket;
    bool unanswered;
} DebianHelper;

/* It forks, so it must come before any event loop. */
bool debian_helper_start(DebianHelper *helper, Error *error) MUST_CHECK;

/* Waits for the command's end, or only until the server in "ready_in" takes connections. */
bool debian_helper_run(DebianHelper *helper, DebianVerb verb, CaptureTick tick,
                       const char *ready_in, Error *error) MUST_CHECK;

/* Waits for the command that is still running, if any. */
void debian_helper_stop(DebianHelper *helper);

#endif
