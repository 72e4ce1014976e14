/* Makes a new cluster that matches the old one, or says how to. */
#ifndef UPGRADE_NEW_CLUSTER_H
#define UPGRADE_NEW_CLUSTER_H

#include "upgrade/run_context.h"

/* What the new cluster gets of the old one's configuration. */
typedef enum Configuring {
    CONFIGURE_NOTHING,
    CONFIGURE_COPY,

    /* It keeps its own files and gets the settings that it lacks.  Wider access is refused. */
    CONFIGURE_SUPPLEMENT,
} Configuring;

/*
 * Runs initdb, unless an unused cluster is there already: a run may follow its own --check.  Sets
 * "superuser" to that role's name, in the report's arena.
 */
RunResult new_cluster_provide(const UpgradeOptions *options, Configuring configuring,
                              Report *report, const char **superuser, Error *error);

/*
 * False, with the command that would be right, if the new cluster does not match "old".  A
 * cluster that cannot be read, or a new one that has been used, is left for pg_upgrade to judge.
 */
bool new_cluster_compare(const UpgradeOptions *options, const Cluster *old,
                         Error *error) MUST_CHECK;

/*
 * After pg_upgrade has failed before its dumps: replaces the error if a mismatch may be why.
 * pg_upgrade names only the first difference that it finds, and not the remedy.
 */
void new_cluster_diagnose(const RunContext *context);

#endif
