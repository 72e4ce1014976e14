/* What follows a cutover while the new server serves.  Nothing here can fail it. */
#ifndef CUTOVER_AFTERWARDS_H
#define CUTOVER_AFTERWARDS_H

#include "base/major.h"
#include "cutover/followers.h"

/*
 * Analyzes the tables that have no statistics.  One that fails or stays locked gets a warning, and
 * the others are still analyzed.  A signal ends the work.
 */
void afterwards_analyze(const Endpoint *new, Major major, Report *report);

/* Prints what is left to the operator. */
void afterwards_list(const Followers *followers, const char *new_datadir, Transfer transfer,
                     const Report *report);

#endif
