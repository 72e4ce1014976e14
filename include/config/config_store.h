/*
 * Writes copied configuration files into a data directory.
 *
 * The file pg_hoist.copied there lists them, so that a repeated copy can tell the operator's edits
 * from its own work.  Format 1: the line "pg_hoist copied<TAB>1", then for each file or directory
 * half its CRC-32 in decimal, a tab, and its relative path as COPY text.
 */
#ifndef CONFIG_CONFIG_STORE_H
#define CONFIG_CONFIG_STORE_H

#include "config/config_tree.h"
#include "report/report.h"

/*
 * For a cluster whose postgresql.conf is in a directory of its own, which gets its own list.
 *
 * A copy that has been edited is left as it is, with a warning.  If its source has changed as well,
 * that is an error: the fresh copy is written as NAME.merge and listed, and the error is repeated
 * until the operator has removed it.  Any other file that is in the way is kept as NAME.original.
 */
bool config_store_apart(const ConfigTree *tree, const char *directory, const char *datadir,
                        Report *report, Error *error) MUST_CHECK;

/* The same for a cluster that has everything in its data directory. */
bool config_store(const ConfigTree *tree, const char *datadir, Report *report,
                  Error *error) MUST_CHECK;

/* Writes the tree's first file, and those of the others that are missing.  Nothing is listed. */
bool config_store_supplement(const ConfigTree *tree, const char *datadir, Error *error) MUST_CHECK;

bool config_store_is_present(const char *datadir);

/* The next copy then takes the directory's files for somebody else's, and sets them aside. */
void config_store_forget(const char *directory);

/* Whether there is a copy, and it is as it was written. */
bool config_store_is_unedited(const char *datadir);

/* Whether that name in the data directory is this module's work. */
bool config_store_has_made(const char *datadir, const char *name);

/* Puts initdb's settings back in a cluster that is thrown away afterwards. */
bool config_store_revert(const char *datadir, Error *error) MUST_CHECK;

#endif
