/* What the engine is asked to do with a database.  All zeroes is an empty request. */
#ifndef ENGINE_REQUEST_H
#define ENGINE_REQUEST_H

#include "base/buf.h"
#include "base/major.h"

typedef struct DumpRequest {
    Args options; /* pg_dump's, without those that name the server, the database or the file */
    bool statistics;
    bool sequence_values;
    bool unfamiliar;     /* it has an option that pg_hoist does not know, so none may be changed */
    Buf connection_tail; /* what follows the database's name in the connection string */
} DumpRequest;

typedef struct RestoreRequest {
    Args options; /* pg_restore's, without those that follow from the server and the database */
    Buf unknown_option; /* the first that pg_hoist does not know, if any */
} RestoreRequest;

/* pg_upgrade's options that change its pg_dump.  All zeroes is the default. */
typedef struct DumpChoices {
    bool swap;
    bool no_statistics;
    bool verbose;
} DumpChoices;

/* As that major's pg_upgrade asks. */
void request_default_dump(DumpRequest *request, Major major, DumpChoices choices);
void request_default_restore(RestoreRequest *request);

/* Whether the two give the same archive and the same log. */
bool request_dumps_alike(const DumpRequest *a, const DumpRequest *b);

void request_copy_dump(DumpRequest *to, const DumpRequest *from);
void request_copy_restore(RestoreRequest *to, const RestoreRequest *from);
void request_free_dump(DumpRequest *request);
void request_free_restore(RestoreRequest *request);

#endif
