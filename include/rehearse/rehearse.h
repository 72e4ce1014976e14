/* Trials against the running old server. */
#ifndef REHEARSE_REHEARSE_H
#define REHEARSE_REHEARSE_H

#include "base/settings.h"
#include "server/cluster_query.h"

/* Paths are absolute. */
typedef struct RehearsalSpec {
    Cluster old;
    const char *new_bindir;
    const char *new_datadir; /* a rehearsal looks only at its file system, and may have NULL */
    const char *new_options;
    Transfer transfer;
    const Cluster *configured_like; /* whose configuration the scratch cluster gets; or NULL */
    bool for_cutover; /* which has made the pre-upgrade checks, and has a summary of its own */
    Settings settings;
} RehearsalSpec;

/* Each returns the exit status, having printed whatever there is to say. */

/* Dumps the live server and restores it into a scratch cluster; with a stage, keeps that.
 * Of an earlier stage it leaves alone what has not changed, and patches the rest. */
int rehearse_run(const RehearsalSpec *spec);

/* Says which databases the stage would serve. */
int rehearse_check_stage(const RehearsalSpec *spec);

#endif
