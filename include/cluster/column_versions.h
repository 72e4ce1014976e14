/*
 * The minor releases of November 2026 give each column a version, the option pg_attver.  Stored
 * composite values depend on it, and a new major whose minor release is older cannot restore it.
 */
#ifndef CLUSTER_COLUMN_VERSIONS_H
#define CLUSTER_COLUMN_VERSIONS_H

#include "base/error.h"

/*
 * False if the old installation has column versions and the new one has none.  No server is needed.
 * An installation that does not tell passes, and the restore then fails before any file is moved.
 */
bool column_versions_check(const char *old_bindir, const char *new_bindir, Error *error) MUST_CHECK;

#endif
