/* What follows a cutover while the new server serves.  Nothing here can fail it. */
#ifndef CUTOVER_AFTERWARDS_H
#define CUTOVER_AFTERWARDS_H

#include "cutover/cutover_state.h"

/* Checks that a transaction commits, and prints the length of the outage. */
void afterwards_end_outage(Cutover *cutover);

/* Analyzes the tables that have no statistics. */
void afterwards_analyze(Cutover *cutover);

/* Makes the other health checks, and rebuilds the indexes that were left for now. */
void afterwards_check_health(Cutover *cutover);

/* Waits for the standby commands, and drops the slot that has kept the WAL for them. */
void afterwards_finish_standbys(Cutover *cutover);

#endif
