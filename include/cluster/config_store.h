/*
 * Writes copied configuration files into a data directory.
 *
 * The file pg_hoist.copied there lists them, so that a repeated copy can tell the operator's edits
 * from its own work.  Format 1: the line "pg_hoist copied<TAB>1", then for each file or directory
 * half its CRC-32 in decimal, a tab, and its relative path as COPY text.
 */
#ifndef CLUSTER_CONFIG_STORE_H
#define CLUSTER_CONFIG_STORE_H

#include "cluster/config_tree.h"
#include "report/report.h"

/*
 * A copy that has been edited is left as it is, with a warning.  Any other file that is in the way
 * is kept as NAME.original.
 */
bool config_store(const ConfigTree *tree, const char *datadir, Report *report,
                  Error *error) MUST_CHECK;

bool config_store_is_present(const char *datadir);

/* Whether there is a copy, and it is as it was written. */
bool config_store_is_unedited(const char *datadir);

/* Whether that name in the data directory is this module's work. */
bool config_store_has_made(const char *datadir, const char *name);

/* Puts initdb's settings back in a cluster that is thrown away afterwards. */
bool config_store_revert(const char *datadir, Error *error) MUST_CHECK;

#endif
