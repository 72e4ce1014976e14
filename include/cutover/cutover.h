/* From the running old server to the running new one, or back. */
#ifndef CUTOVER_CUTOVER_H
#define CUTOVER_CUTOVER_H

#include "service/debian.h"
#include "upgrade/upgrade_options.h"

typedef struct CutoverRequest {
    bool rehearse;
    bool check_only; /* it ends before the outage */
    Debian *debian;  /* or NULL */
    Args kept;       /* the names of the standbys that stay on the old version */
} CutoverRequest;

/* Returns the exit status, having printed whatever there is to say. */
int cutover_run(const UpgradeOptions *options, CutoverRequest request);

#endif
