/*
 * What the outage will meet besides the schema.  pg_upgrade's checks stop at their first finding,
 * and know nothing of most of these.
 */
#ifndef PREFLIGHT_PREFLIGHT_H
#define PREFLIGHT_PREFLIGHT_H

#include "report/report.h"
#include "server/cluster_query.h"

typedef struct Preflight {
    const Cluster *old;
    const Cluster *new; /* it is asked only if its "datadir" is set, and must then be unused */
    const char *target; /* the new data directory, which need not exist; or NULL */
    Transfer transfer;
    bool recreates_slots; /* the checks are a cutover's, which also rebuilds indexes */
    const char *private_directory;
    Report *report;

    /* Set by preflight_run(). */
    bool roles_refused; /* a role has a setting that fails the restore of the globals */
    bool plain;         /* nothing outside the databases' catalogs concerns pg_upgrade's checks */
} Preflight;

/*
 * Adds every failure and warning to the report.  Trouble in looking is only a warning, except that
 * a cutover fails if it cannot tell whether every table's rows are transferred.
 */
void preflight_run(Preflight *preflight);

/* After a failed upgrade: adds the settings that may be why to the error. */
void preflight_blame_settings(const Preflight *preflight, Error *error);

#endif
