/* Whether a running server would start again, as the upgrade and a rollback need it to. */
#ifndef PREFLIGHT_RESTART_H
#define PREFLIGHT_RESTART_H

#include "report/report.h"
#include "server/cluster_query.h"

/* Adds what would keep it down to the report.  False if that could not be found out. */
bool restart_check(const Cluster *live, const char *private_directory, Report *report,
                   Error *error) MUST_CHECK;

#endif
