/* The rules of pg_hba.conf in a new cluster that does not get the old one's. */
#ifndef CONFIG_ACCESS_RULES_H
#define CONFIG_ACCESS_RULES_H

#include "report/report.h"
#include "server/cluster_query.h"

/*
 * Lets this process's system user in as the superuser, over a local socket, and nobody else.  That
 * user owns the cluster's files, and so gains nothing.  Only for a cluster that initdb has just
 * made.
 */
bool access_rules_admit_owner(const char *datadir, const char *superuser, Error *error) MUST_CHECK;

/*
 * Fails if a rule of the new cluster may admit a client whom the old one rejects by a rule, or may
 * admit one without a password whom the old one does not.  Any other difference is named in a
 * warning.  The new cluster must be shut down.
 */
bool access_rules_compare(const Cluster *old, const Cluster *new, Report *report,
                          Error *error) MUST_CHECK;

#endif
