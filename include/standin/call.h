/* The command lines with which pg_upgrade runs the programs that pg_hoist stands in for. */
#ifndef STANDIN_CALL_H
#define STANDIN_CALL_H

#include "engine/request.h"
#include "io/connection.h"
#include "server/server_settings.h"

typedef enum CallType {
    CALL_OTHER, /* not one of the calls below: the real program gets it untouched */
    CALL_DUMP,
    CALL_RESTORE,
    CALL_START,
    CALL_STOP,
    CALL_SYNC,
} CallType;

typedef struct Call {
    CallType type;
    Args arguments; /* the first is the program's bare name */

    /* Dumps and restores. */
    Endpoint endpoint;
    const char *database; /* to dump; a restore's command line does not name its own */
    uint32_t oid;
    DumpRequest dump;
    RestoreRequest restore;

    /* Starts, stops and syncs. */
    const char *datadir;
    size_t options_at; /* the position of the value of -o */
    bool smart;        /* an orderly stop, not one after a failure */
    bool probing;      /* a start that only finds out whether a pid file is stale */
    bool repeated;     /* set by a stand-in whose first start has failed */

    /* pg_upgrade's directory for this run, and that of the dumps in it, where the call tells. */
    const char *output_directory;
    const char *dump_directory;

    Arena arena;
} Call;

/* "arguments" ends with NULL; "options" is the caller's PGOPTIONS, or NULL.  Both are copied. */
void call_parse(Call *call, char *const *arguments, const char *options);
void call_free(Call *call);

/* The server's options in a CALL_START. */
const char *call_options(const Call *call);
void call_set_options(Call *call, const char *options);

/* The call's command line for the real program in "bindir". */
void call_real_arguments(const Call *call, const char *bindir, Args *out);

/*
 * The same for a CALL_START, with pg_hoist's settings.  It completes "start" from the call.
 * Returns those settings, for the caller to free.
 */
char *call_start_arguments(const Call *call, ServerStart *start, Args *out);

#endif
