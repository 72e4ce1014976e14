/*
 * The settings that the servers get for the run, and where their files are.
 *
 * No setting here may be one that pg_control records: max_locks_per_transaction,
 * max_connections, max_worker_processes, max_wal_senders, max_prepared_transactions, wal_level,
 * wal_log_hints, track_commit_timestamp.  Those reach the standbys, which pause or refuse to
 * start when their own value is lower.  The lock table is sized by the number of backend slots,
 * so it is enlarged through autovacuum slots, which upgrade mode leaves unused.
 */
#ifndef UPGRADE_SERVER_H
#define UPGRADE_SERVER_H

#include "base/sql.h"
#include "upgrade/call.h"

/* SQL for the number of backend slots by which a server has sized its lock table. */
#define SERVER_LOCK_SLOTS_SQL                                                                      \
    "(SELECT sum(int4in(textout(setting))) + 1 FROM pg_settings WHERE name IN ('max_connections'," \
    " 'max_worker_processes', 'max_prepared_transactions', CASE"                                   \
    " WHEN " SQL_SETTING(                                                                          \
        "server_version_num") " >= 180000 THEN 'autovacuum_worker_slots'"                          \
                              " ELSE 'autovacuum_max_workers' END, CASE"                           \
                              " WHEN " SQL_SETTING(                                                \
                                  "server_version_num") " >= 120000 THEN 'max_wal_senders' END))"

/* SQL for the locks that pg_dump holds in the current database: one on each relation but indexes.
 */
#define SERVER_DUMP_LOCKS_SQL                                                                      \
    "(SELECT count(*) FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p', 'S', 'v', 'm', 'f'))"

/*
 * For every start of the new cluster.  Its configuration may be a copy of the old one's, and its
 * segments would then overwrite production's in the archive, or collide with a later attempt's.
 * The old server keeps archiving, or its archive would have a gap after a rollback.
 *
 * archive_mode stays as it is until pg_upgrade has accepted the cluster: -D may be a live one, and
 * with that setting off, a checkpoint would recycle the segments that are not archived yet.
 */
#define SERVER_NO_ARCHIVING "-c archive_command= -c archive_library="

typedef struct ServerNeeds {
    bool is_old;
    int version; /* as server_version_num */
    uint64_t locks;
    const char *private_socket; /* the old server's socket directory in a pipeline, or NULL */
    bool untuned;               /* leave out every setting that only gains time or locks */
} ServerNeeds;

/*
 * Builds the real command for a CALL_START.  The settings go first, so the caller's win.  Returns
 * those settings, for the caller to free.
 *
 * A host may have no room for the tuning.  If the start fails, it must be tried "untuned".
 */
char *server_start_arguments(const Call *call, const char *bindir, const ServerNeeds *needs,
                             Args *out);

/* Sets the warning for that second try. */
void server_explain_untuned(bool is_old, Error *warning);

/* Appends "-c NAME=N" for a lock table with room for "locks" more. */
void server_lock_setting(int version, uint64_t locks, uint64_t locks_per_slot, Buf *out);

/* The locks that a restore could need, given those of the relations that it may be creating. */
uint64_t server_restore_locks(uint64_t relations, size_t jobs);

/* The data directory, which a configuration-only directory is not; in the arena, or NULL. */
char *server_data_directory(Arena *arena, const char *bindir, const char *directory);

/* Where a cluster keeps a database's files in a tablespace; in the arena. */
char *server_database_directory(Arena *arena, const char *datadir, uint32_t tablespace,
                                uint32_t database);

/* From PG_VERSION, as server_version_num with the minor left out; or 0. */
int server_version(const char *datadir);

#endif
