/* The steps of a cutover that are taken while the old server serves.  They leave it untouched. */
#ifndef CUTOVER_PREPARATION_H
#define CUTOVER_PREPARATION_H

#include "cutover/cutover_state.h"

/* Refuses a standby, and completes the options with the superuser and the server's command line. */
bool preparation_examine_old_server(Cutover *cutover) MUST_CHECK;

/* Leaves a new cluster that pg_upgrade accepts, and that starts with the options for its service.
 */
bool preparation_create_new_cluster(Cutover *cutover) MUST_CHECK;

/* Leaves a stage that is up to date, unless the schema keeps changing. */
bool preparation_rehearse(Cutover *cutover) MUST_CHECK;

/* Refuses what would lose rows or commits, or give wrong answers.  It reserves the disk too. */
bool preparation_check_service(Cutover *cutover) MUST_CHECK;

/* Sees whether the stage can be switched to, and works out the expected outage. */
bool preparation_forecast(Cutover *cutover) MUST_CHECK;

/* For --check: runs each standby command with a kit that changes nothing. */
bool preparation_try_standbys(Cutover *cutover) MUST_CHECK;

/* After preparation_work_ahead(): adds a part to the standby kit, and has the standbys work on it.
 */
bool preparation_send_kit(Cutover *cutover) MUST_CHECK;

/* Links the files ahead. */
bool preparation_work_ahead(Cutover *cutover) MUST_CHECK;

/* Whether the stage is outdated, and another rehearsal is still allowed. */
bool preparation_may_catch_up(const Cutover *cutover);

/* That rehearsal.  preparation_work_ahead() must follow it again. */
bool preparation_catch_up(Cutover *cutover) MUST_CHECK;

/* Notes what works, and writes the record. */
bool preparation_record(Cutover *cutover) MUST_CHECK;

#endif
