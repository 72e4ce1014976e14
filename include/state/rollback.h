/* The way back, while there is one.  Nothing is removed. */
#ifndef STATE_ROLLBACK_H
#define STATE_ROLLBACK_H

#include "service/debian.h"
#include "state/situation.h"

/*
 * Makes the old cluster startable, on proof that the new one has never run.  The caller holds the
 * lock.  This and the next can be interrupted at any moment, and repeated.
 */
bool rollback_enable_old(Situation *situation, Error *error) MUST_CHECK;

/* Only its last part, for a caller that has the proof itself. */
bool rollback_switch_control_files(Situation *situation, Error *error) MUST_CHECK;

/* Afterwards: moves the new cluster's directories out of a further attempt's way. */
bool rollback_set_aside(Situation *situation, Error *error) MUST_CHECK;

/* The command.  Returns the exit status, or leaves the error set.  "debian" may be NULL. */
int rollback_run(const Cluster *old, const Cluster *new, Debian *debian, Error *error);

#endif
