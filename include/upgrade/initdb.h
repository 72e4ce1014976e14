/* Makes a new cluster that matches the old one, or says how to. */
#ifndef UPGRADE_INITDB_H
#define UPGRADE_INITDB_H

#include "report/report.h"
#include "upgrade/run_context.h"

/*
 * Runs initdb, unless a cluster is there already: a run may follow its own --check.  Then copies
 * the configuration, if the context says so; in a cutover, a cluster that keeps its own gets the
 * settings that it lacks, and is refused if its access rules admit more.  Where that has no user,
 * the cluster's superuser becomes that of both endpoints.
 */
bool initdb_provide(RunContext *context, Report *report, Error *error) MUST_CHECK;

/*
 * False, with the command that would be right, if the new cluster does not match "old".  A
 * cluster that cannot be read, or a new one that has been used, is left for pg_upgrade to judge.
 */
bool initdb_check(const RunContext *context, const Cluster *old, Error *error) MUST_CHECK;

/* After pg_upgrade has failed before its dumps: replaces the error if a mismatch may be why. */
void initdb_diagnose(const RunContext *context, Error *error);

#endif
