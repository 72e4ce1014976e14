/* Gives a new cluster the old one's settings and access rules.  The old files are only read. */
#ifndef CLUSTER_CONFIG_COPY_H
#define CLUSTER_CONFIG_COPY_H

#include "cluster/config.h"
#include "cluster/identity.h"
#include "report/report.h"

typedef struct ConfigCopy {
    const Cluster *old;
    const Cluster *new;       /* unused, and shut down */
    const Identity *identity; /* the old cluster's */
    const char *private_directory;
    Report *report; /* gets each change */
    bool proven;    /* the old cluster is of the new version, and has started with these files */
} ConfigCopy;

/* Translates and writes the files, and proves that the new server starts with them. */
bool config_copy(const ConfigCopy *copy, Error *error) MUST_CHECK;

/* Only the translation, for a new cluster that must not be started. */
bool config_copy_translate(const ConfigCopy *copy, Config *config, Error *error) MUST_CHECK;

#endif
