/* The command "standby": upgrades a standby from a kit and its own files. */
#ifndef STANDBY_STANDBY_H
#define STANDBY_STANDBY_H

#include "base/settings.h"
#include "server/cluster_query.h"
#include "service/debian.h"

/* Paths are absolute. */
typedef struct StandbySpec {
    Cluster old;
    Cluster new;
    const char *kit;    /* or "-" */
    const char *waldir; /* or NULL */
    Transfer transfer;  /* by links or by copies */
    bool restart;       /* the old server is stopped, and the new one started */
    Debian *debian;     /* or NULL */
    Settings settings;
} StandbySpec;

/* Returns the exit status, having printed whatever there is to say. */
int standby_run(const StandbySpec *spec);

#endif
