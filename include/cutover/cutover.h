/* From the running old server to the running new one, or back. */
#ifndef CUTOVER_CUTOVER_H
#define CUTOVER_CUTOVER_H

#include "cutover/cutover_state.h"

/* Returns the exit status, having printed whatever there is to say. */
int cutover_run(const UpgradeOptions *options, CutoverRequest request);

#endif
