/*
 * Runs commands such as ANALYZE and REINDEX on the new server.  None waits for a synchronous
 * standby, or for long behind a lock, and one that fails does not stop the others.
 */
#ifndef CUTOVER_MAINTENANCE_H
#define CUTOVER_MAINTENANCE_H

#include "base/major.h"
#include "io/query.h"

typedef struct Maintenance {
    const Endpoint *endpoint;
    Major major;
    const char *database;
    uint64_t lock_seconds; /* the longest wait for one lock; much less after ten failures */
} Maintenance;

/* Runs a query on the catalogs. */
bool maintenance_ask(const Maintenance *maintenance, const char *sql, Rows *rows,
                     Error *error) MUST_CHECK;

/*
 * Runs each command in a transaction of its own.  They must qualify every name, because they get
 * the database's search path, on which users' functions may rely.  "causes" gets one text for each
 * command, which is empty if it succeeded.  A signal fails those that are left.  Returns the
 * number of failures.
 */
size_t maintenance_run(const Maintenance *maintenance, const Args *commands, Args *causes);

#endif
