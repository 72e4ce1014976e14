/*
 * The size of a server's lock table, and how to enlarge it.
 *
 * pg_control records max_locks_per_transaction, max_connections, max_worker_processes,
 * max_wal_senders and max_prepared_transactions.  They reach the standbys, which pause or refuse
 * to start when their own value is lower.  So the table is enlarged through autovacuum slots, which
 * count towards its size, and which upgrade mode leaves unused.  Only the new server, which has no
 * standby yet, may get larger slots as well; server_settings.c decides that.
 */
#ifndef SERVER_LOCKS_H
#define SERVER_LOCKS_H

#include "base/buf.h"
#include "base/major.h"
#include "base/sql.h"

/* SQL for the locks that pg_dump holds in the current database: one on each relation but indexes.
 */
#define LOCKS_OF_DUMP_SQL                                                                          \
    "(SELECT count(*) FROM pg_class WHERE oid >= " SQL_FIRST_USER_OID                              \
    " AND relkind IN ('r', 'p', 'S', 'v', 'm', 'f'))"

/* The settings that size the table in any major.  The list ends with NULL. */
extern const char *const locks_settings[];

/* Whether that one of them counts in this major, and so is sure to exist. */
bool locks_counts_setting(Major major, const char *name);

/* Set "major", and the rest to zero. */
typedef struct LockTable {
    Major major;
    uint64_t per_slot;
    uint64_t slots;
} LockTable;

/* Takes one of a server's settings into account.  Any that does not size the table is ignored. */
void locks_note(LockTable *table, Span name, Span value);
uint64_t locks_capacity(const LockTable *table);

/* Appends a query that gives the name and value of each of those settings that the server has. */
void locks_add_query(Buf *out);

/* Appends "-c NAME=N" for a lock table with room for "locks" more. */
void locks_add_setting(Major major, uint64_t locks, uint64_t locks_per_slot, Buf *out);

/* The locks that a restore could need, given those of the relations that it may be creating. */
uint64_t locks_for_restore(uint64_t relations, size_t jobs);

#endif
