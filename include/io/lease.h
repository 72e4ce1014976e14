/*
 * A budget of slots shared by unrelated processes, through locks on the bytes of one file.
 * The kernel drops a process's locks when it dies.
 *
 * A process always uses its first slot, leased or not.  While it has no lease it says so, and
 * the others then give their extra ones back.
 */
#ifndef IO_LEASE_H
#define IO_LEASE_H

#include "base/error.h"

typedef struct Leases Leases;

/* NULL on failure. */
Leases *leases_open(const char *path, size_t budget, Error *error);

/* Tries to hold "count" leases.  Extra ones are not taken while another process has none. */
bool leases_acquire(Leases *leases, size_t count);

/* Gives back all but "count" leases, or tries to get the first. */
void leases_keep(Leases *leases, size_t count);

bool leases_wanted_elsewhere(const Leases *leases);

void leases_close(Leases *leases);

#endif
