/* Gives an ordinary restore to stock pg_restore. */
#ifndef RESTORE_HAND_OVER_H
#define RESTORE_HAND_OVER_H

#include "restore/input.h"

/* Becomes pg_restore with these arguments, or returns with an error.  "reason" is a clause. */
void hand_over_to_stock(const Input *input, const Args *passed, bool has_jobs, const char *reason,
                        Error *error);

#endif
