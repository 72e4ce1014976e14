/* The scripts that pg_upgrade would have left in the working directory, for a switch. */
#ifndef UPGRADE_SCRIPTS_H
#define UPGRADE_SCRIPTS_H

#include "cluster/cluster.h"
#include "report/report.h"

/* "deletion" is the path of delete_old_cluster.sh.  Trouble is only a warning. */
void scripts_write(const Cluster *old, const Cluster *new, const char *deletion, const char *stage,
                   Report *report);

#endif
