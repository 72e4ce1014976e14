/* Whether a running server would start again, as the upgrade and a rollback need it to. */
#ifndef VERIFY_RESTART_H
#define VERIFY_RESTART_H

#include "cluster/cluster.h"
#include "report/report.h"

/* Adds what would keep it down to the report.  False if that could not be found out. */
bool restart_check(const Cluster *live, const char *private_directory, Report *report,
                   Error *error) MUST_CHECK;

#endif
