/* What a command line says of an upgrade.  It is read once, and every step takes it as const. */
#ifndef UPGRADE_UPGRADE_OPTIONS_H
#define UPGRADE_UPGRADE_OPTIONS_H

#include "base/major.h"
#include "base/settings.h"
#include "cluster/cluster.h"

/* Paths are absolute, and the strings are borrowed. */
typedef struct UpgradeOptions {
    Cluster old; /* a data directory is NULL if it was not found */
    Cluster new;
    Major major; /* of the new cluster, if the command line was understood */
    Transfer transfer;
    Settings settings;

    const char *pg_upgrade;
    char *const *passed; /* the words that are meant for pg_upgrade; NULL if there are none */

    /* pg_hoist has worked these out, so they are not among those words.  Each may be NULL. */
    const char *superuser;
    const char
        *old_inherited; /* server options, as shell text; a cluster's "options" has them too */
    const char *new_inherited;

    const char *socket_directory; /* or NULL */
    const char *waldir;           /* or NULL */
    int old_port;
    bool copy_config;
    bool no_statistics;
    bool verbose;
    bool no_sync;
    bool sync_method_given;
    bool signedness_given;

    bool english;           /* pg_upgrade's messages are not translated */
    bool outlives_terminal; /* a closed standard output does not stop the run */
    Buf *output;            /* gets pg_upgrade's output, which is then not printed; or NULL */
    const char *working_directory; /* pg_upgrade's, for its scripts; or NULL */
} UpgradeOptions;

/* Makes it the user of both clusters, unless the command line has named one. */
void upgrade_options_set_superuser(UpgradeOptions *options, const char *superuser);

/* Whether the new cluster is to get the planner statistics. */
bool upgrade_options_keep_statistics(const UpgradeOptions *options);

/* How a step has ended.  The step's error is set unless the status is 0. */
typedef struct RunResult {
    int status;        /* for the exit of pg_hoist */
    int signal_number; /* that has stopped it, and is no longer pending; or 0 */
    bool started;      /* pg_upgrade has run */
    bool refused;      /* pg_upgrade has failed by itself */
    const char *logs;  /* its directory of logs, in the report's arena; or NULL */
} RunResult;

#endif
