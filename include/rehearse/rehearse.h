/* Trials against the running old server. */
#ifndef REHEARSE_REHEARSE_H
#define REHEARSE_REHEARSE_H

#include "replay/connection.h"
#include "upgrade/settings.h"

/* Paths are absolute. */
typedef struct RehearsalSpec {
    const char *old_bindir;
    const char *new_bindir;
    const char *old_directory; /* as given: perhaps a configuration-only directory */
    const char *old_datadir;
    const char *new_datadir; /* only for rehearse_check_stage() */
    Endpoint endpoint;
    const char *new_options;
    Settings settings;
} RehearsalSpec;

/* Each returns the exit status, having printed whatever there is to say. */

/* Dumps the live server and restores it into a scratch cluster; with a stage, keeps that. */
int rehearse_run(const RehearsalSpec *spec);

/* Dumps the live server, and says which databases the stage would serve. */
int rehearse_check_stage(const RehearsalSpec *spec);

#endif
