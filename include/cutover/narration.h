/* What a cutover tells its operator, apart from warnings and errors. */
#ifndef CUTOVER_NARRATION_H
#define CUTOVER_NARRATION_H

#include "cutover/cutover_state.h"

/* Prints a line for a step that has succeeded. */
void narration_step(const char *text, double seconds);

/* Moves pg_upgrade's output so far to the log in the new data directory, and shows it if asked. */
void narration_keep_output(Cutover *cutover, bool shown);

/* Before the outage: the versions, and how long it is expected to be. */
void narration_forecast(Cutover *cutover);

/* The end of --check. */
void narration_plan(Cutover *cutover);

/* The end of a cutover: what is left to the operator. */
void narration_tasks(Cutover *cutover);

#endif
