/* The process that runs postgresql-common's programs for debian.c, as root if the caller was. */
#ifndef SERVICE_DEBIAN_HELPER_H
#define SERVICE_DEBIAN_HELPER_H

#include "service/debian.h"

typedef enum DebianVerb {
    DEBIAN_CREATE, /* its argument is the data directory */
    DEBIAN_STOP_OLD,
    DEBIAN_START_OLD,
    DEBIAN_START_NEW,
    DEBIAN_RELOAD_SYSTEMD,
} DebianVerb;

/* The name and both versions must be known.  It forks, so it must come before any event loop. */
bool debian_helper_start(Debian *debian, Error *error) MUST_CHECK;

/* Waits for the command's end, or only until the server in "ready_in" takes connections. */
bool debian_helper_run(Debian *debian, DebianVerb verb, const char *argument, CaptureTick tick,
                       const char *ready_in, Error *error) MUST_CHECK;

/* Waits for the command that is still running, if any. */
void debian_helper_stop(Debian *debian);

#endif
