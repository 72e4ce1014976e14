/* Gives a new cluster the old one's settings and access rules.  The old files are only read. */
#ifndef CONFIG_CONFIG_COPY_H
#define CONFIG_CONFIG_COPY_H

#include "config/config.h"
#include "config/identity.h"
#include "report/report.h"

typedef struct ConfigCopy {
    const Cluster *old;
    const Cluster *new;       /* unused, and shut down */
    const Identity *identity; /* the old cluster's */
    const char *private_directory;
    Report *report; /* gets each change */
    bool proven;    /* the old cluster is of the new version, and has started with these files */
} ConfigCopy;

/*
 * Translates and writes the files, with the settings of the old server's command line, and proves
 * that the new server starts with them.
 */
bool config_copy(const ConfigCopy *copy, Error *error) MUST_CHECK;

/* The first two of those steps, for a new cluster that must not be started. */
bool config_copy_translate(const ConfigCopy *copy, Config *config, Error *error) MUST_CHECK;
bool config_copy_write(const ConfigCopy *copy, Config *config, Error *error) MUST_CHECK;

/* Adds a change of that line to the report. */
void config_copy_note(const ConfigCopy *copy, const ConfigLine *line, const char *change,
                      const char *detail);

/* Warns if the new server will archive with the command in "config". */
void config_copy_warn_of_archive(const ConfigCopy *copy, const Config *config);

#endif
