/* Gives an ordinary restore to stock pg_restore. */
#ifndef RESTORE_HAND_OVER_H
#define RESTORE_HAND_OVER_H

#include "base/settings.h"
#include "restore/input.h"

typedef struct HandOver {
    const char *program;
    const Input *input;
    const Args *passed;
    bool has_jobs;
    const char *reason;   /* a clause */
    const char *database; /* for the report; empty if it is not known */
    const Settings *settings;
} HandOver;

/*
 * Becomes pg_restore, or fails with an error.  If there is a report to write, it waits for
 * pg_restore instead, and returns its exit status.
 */
int hand_over_to_stock(const HandOver *spec, Error *error);

#endif
