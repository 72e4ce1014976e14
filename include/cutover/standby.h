/* The command "standby": upgrades a stopped standby from a kit and its own files. */
#ifndef CUTOVER_STANDBY_H
#define CUTOVER_STANDBY_H

#include "base/settings.h"
#include "cluster/cluster.h"

/* Paths are absolute. */
typedef struct StandbySpec {
    Cluster old;
    Cluster new;
    const char *kit;    /* or "-" */
    const char *waldir; /* or NULL */
    Transfer transfer;  /* by links or by copies */
    Settings settings;
} StandbySpec;

/* Returns the exit status, having printed whatever there is to say. */
int standby_run(const StandbySpec *spec);

#endif
