/* Trials against the running old server. */
#ifndef REHEARSE_REHEARSE_H
#define REHEARSE_REHEARSE_H

#include "report/report.h"
#include "upgrade/upgrade_options.h"

typedef struct RehearsalRequest {
    const Cluster *configured_like; /* whose configuration the scratch cluster gets; or NULL */
    bool checks_beforehand;         /* it makes pg_hoist's pre-upgrade checks too */
} RehearsalRequest;

/*
 * Dumps the live server and restores it into a scratch cluster.  With a stage, that is kept; of an
 * earlier stage, only what has changed is built again.  Of the new cluster, only the programs and
 * the file system are looked at.  The caller keeps the stopping signals blocked.
 */
RunResult rehearse_run(const UpgradeOptions *options, RehearsalRequest request, Report *report,
                       Error *error);

/* Prints which databases the stage would serve. */
RunResult rehearse_check_stage(const UpgradeOptions *options, Error *error);

#endif
