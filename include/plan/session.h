/* The settings under which pg_hoist's connections work.  Each function appends SQL. */
#ifndef PLAN_SESSION_H
#define PLAN_SESSION_H

#include "archive/archive.h"
#include "base/major.h"

/* Names resolve safely, nothing times out, and text stays in the database's encoding.
 * A major of 0 suits any server. */
void session_plain(Major major, Buf *out);

/* pg_restore's.  Without an archive, the encoding is the database's. */
void session_for_restore(const Archive *archive, Major major, Buf *out);

/* These follow one of the two above. */

/* For statements that each find a few rows by key. */
void session_for_lookups(Buf *out);

/* For reading statistics, which print as under pg_dump: the rest is left to the database. */
void session_for_statistics(Major major, Buf *out);

/* For reading whole catalogs, whose values print alike on any server. */
void session_for_facts(Major major, Buf *out);

#endif
