/* Where a cluster's files are, and what its configuration says.  Text is put in the arena. */
#ifndef CLUSTER_DATADIR_H
#define CLUSTER_DATADIR_H

#include "base/error.h"
#include "base/major.h"

#define DEFAULT_TABLESPACE 1663
#define GLOBAL_TABLESPACE 1664

/*
 * Keeps any other pg_hoist out of the directory, waiting so long for one to end.  The lock dies
 * with the last process that has "fd" open.  The caller closes it unless it is negative.
 */
bool datadir_lock(const char *datadir, double seconds, int *fd, Error *error) MUST_CHECK;
bool datadir_is_locked(const char *datadir);

/* The data directory, which a configuration-only directory is not; or NULL. */
char *datadir_find(Arena *arena, const char *bindir, const char *directory);

/* From PG_VERSION, or 0. */
Major datadir_major(const char *datadir);

/* The value that a server started with these options, which are shell text, would have; or NULL. */
char *datadir_setting(Arena *arena, const char *bindir, const char *directory, const char *options,
                      const char *name);

/* False, with the server's complaint, if it cannot read its settings. */
bool datadir_check_settings(const char *bindir, const char *directory, const char *options,
                            Error *error) MUST_CHECK;

/* Whether a name in a data directory is one of the server's, apart from configuration and logs. */
bool datadir_is_servers_own(const char *name);

/* The name of a file there that makes its server recover, as in a standby or a backup; or NULL. */
const char *datadir_recovery_file(const char *datadir);

/* The directory of the WAL, which may be a symbolic link. */
char *datadir_of_wal(Arena *arena, const char *datadir) NEVER_NULL;

/* Adds the directories that a cluster of this major has in the tablespaces of "datadir". */
void datadir_list_tablespaces(const char *datadir, Major major, Args *out);

/*
 * Only those that this very cluster has provably made: a later one may have taken a removed one's
 * name.  On a file system that keeps no times of birth there are none.
 */
void datadir_list_own_tablespaces(const char *datadir, Major major, Args *out);

/* Where the cluster keeps a database's files in a tablespace. */
char *datadir_of_database(Arena *arena, const char *datadir, uint32_t tablespace,
                          uint32_t database) NEVER_NULL;

/* Returns a directory of the new cluster that lies in the old one's, or NULL. */
const char *datadir_find_guest(Arena *arena, const char *old, const char *new);

#endif
