/* The steps of a cutover from the pause of the clients until they are resumed. */
#ifndef CUTOVER_OUTAGE_H
#define CUTOVER_OUTAGE_H

#include "cutover/cutover_state.h"

/* After a failure of one of these, call outage_go_back(). */
bool outage_pause_clients(Cutover *cutover) MUST_CHECK;
bool outage_catch_up(Cutover *cutover) MUST_CHECK;

/* With --max-outage: looks at the old server once more.  False, too, if the outage would be longer.
 */
bool outage_check_length(Cutover *cutover) MUST_CHECK;

/* Ends an outage in which the old server has not been told to stop, for another attempt. */
bool outage_call_off(Cutover *cutover) MUST_CHECK;

/* Prepares to hold up the old server's shutdown, if a logical slot or a kept standby needs that. */
bool outage_hold_shutdown(Cutover *cutover) MUST_CHECK;

bool outage_stop_old_server(Cutover *cutover) MUST_CHECK;

/* From its success on, signals are ignored, since each later step brings a server back. */
bool outage_upgrade(Cutover *cutover) MUST_CHECK;
bool outage_start_new_server(Cutover *cutover) MUST_CHECK;

/* The new server has run, so these always succeed.  Their trouble is a failed health check. */
bool outage_create_slots(Cutover *cutover);
bool outage_run_ready_command(Cutover *cutover);
bool outage_await_standbys(Cutover *cutover);
bool outage_resume_clients(Cutover *cutover);

/* Puts the old server back into service if that is safe, and adds the outcome to the error. */
bool outage_go_back(Cutover *cutover);

#endif
