/* Why pg_upgrade failed.  It only says which log to consult. */
#ifndef UPGRADE_CAUSE_H
#define UPGRADE_CAUSE_H

#include "upgrade/run_context.h"

/* Adds what this run's logs say to the error. */
void cause_explain(const RunContext *context, Error *error);

#endif
