/* Trials against the running old server. */
#ifndef REHEARSE_REHEARSE_H
#define REHEARSE_REHEARSE_H

#include "base/settings.h"
#include "cluster/cluster.h"

/* Paths are absolute. */
typedef struct RehearsalSpec {
    Cluster old;
    const char *new_bindir;
    const char *new_datadir; /* only for rehearse_check_stage() */
    const char *new_options;
    Settings settings;
} RehearsalSpec;

/* Each returns the exit status, having printed whatever there is to say. */

/* Dumps the live server and restores it into a scratch cluster; with a stage, keeps that.
 * Of an earlier stage it leaves alone what has not changed, and mends the rest. */
int rehearse_run(const RehearsalSpec *spec);

/* Says which databases the stage would serve. */
int rehearse_check_stage(const RehearsalSpec *spec);

#endif
