/* Makes a configuration fit another data directory. */
#ifndef CONFIG_CONFIG_PATHS_H
#define CONFIG_CONFIG_PATHS_H

#include "config/config.h"
#include "report/report.h"

/*
 * Afterwards no setting leads into the old directory, and the tree has the files there that
 * settings name.  Each change is added to the report.
 */
bool config_paths_move(Config *config, const char *new_datadir, Report *report,
                       Error *error) MUST_CHECK;

#endif
