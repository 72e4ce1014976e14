/* From the running old server to the running new one, or back. */
#ifndef CUTOVER_CUTOVER_H
#define CUTOVER_CUTOVER_H

#include "upgrade/upgrade_options.h"

typedef struct CutoverRequest {
    bool rehearse;
    bool check_only; /* it ends before the outage */
} CutoverRequest;

/* Returns the exit status, having printed whatever there is to say. */
int cutover_run(const UpgradeOptions *options, CutoverRequest request);

#endif
