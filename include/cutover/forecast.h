/* How long the outage would be if the old server were stopped now. */
#ifndef CUTOVER_FORECAST_H
#define CUTOVER_FORECAST_H

#include "cutover/cutover_state.h"

/*
 * Has the running old server write a checkpoint, reads its catalogs from their files, and updates
 * the forecast.  If they have changed since the stage was made, the cutover's "outdated" says how.
 */
bool forecast_look(Cutover *cutover) MUST_CHECK;

/* Sets the report's expected outage from what is known, if there has been a rehearsal. */
void forecast_update(Cutover *cutover);

/* Fails if that is more than --max-outage. */
bool forecast_check_limit(const Cutover *cutover, Error *error) MUST_CHECK;

#endif
