/* Settings of roles, databases and functions with which the restore fails. */
#ifndef PREFLIGHT_STORED_SETTINGS_H
#define PREFLIGHT_STORED_SETTINGS_H

#include "config/parameters.h"
#include "io/query.h"

/*
 * Each gives rows of a kind of object, its name, what follows ALTER to name it, a parameter and
 * a value.  The first is for any one database, and the second for each.
 */
extern const char stored_settings_of_cluster[];
extern const char stored_settings_of_functions[];

/* False, with the remedy, if that row's setting fails.  Its five columns begin at "first". */
bool stored_settings_judge(Parameters *old, Parameters *new, const Rows *rows, size_t row,
                           size_t first, Error *error) MUST_CHECK;

#endif
