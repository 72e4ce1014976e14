/* Finds mistakes in an operator's shell command without running it. */
#ifndef SERVICE_COMMAND_CHECK_H
#define SERVICE_COMMAND_CHECK_H

#include "base/error.h"

/*
 * Checks its syntax, and that the programs which it begins with exist.  The check ends at the first
 * thing that could change where programs are found, such as "cd" or a variable's assignment.
 * "name" is what messages call the command, since its text may hold a password.
 */
bool command_check(const char *name, const char *command, char *const *environment,
                   Error *error) MUST_CHECK;

#endif
