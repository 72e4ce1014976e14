/* Gives an upgraded standby its own configuration, with its connection to the primary. */
#ifndef STANDBY_STANDBY_CONFIG_H
#define STANDBY_STANDBY_CONFIG_H

#include "report/report.h"
#include "server/cluster_query.h"

/*
 * The settings of its last command line become part of the files.  Neither cluster is started.  If
 * the new one is to start "unattended", the settings that would use the old archive are left out.
 */
bool standby_config_copy(const Cluster *old, const Cluster *new, bool unattended,
                         const char *private_directory, Report *report, Error *error) MUST_CHECK;

#endif
