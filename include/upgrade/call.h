/* The command lines with which pg_upgrade runs the programs that pg_hoist stands in for. */
#ifndef UPGRADE_CALL_H
#define UPGRADE_CALL_H

#include "replay/connection.h"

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
    const char *database; /* the one to dump, or to be connected to while creating another */
    const char *archive;
    const char *unknown_option; /* the first that pg_upgrade 15 to 18 do not pass */
    bool statistics;
    bool sequence_values;
    bool clean;

    /* Starts, stops and syncs. */
    const char *datadir;
    size_t options_at; /* the position of the value of -o */
    bool smart;        /* an orderly stop, not one after a failure */
    bool probing;      /* a start that only finds out whether a pid file is stale */
    bool repeated;     /* set by a stand-in whose first start has failed */

    /* pg_upgrade's directory of dumps for this run, where the call gives it away. */
    const char *dump_directory;

    Arena arena;
} Call;

/* "arguments" ends with NULL; "options" is the caller's PGOPTIONS, or NULL.  Both are copied. */
void call_parse(Call *call, char *const *arguments, const char *options);
void call_free(Call *call);

/* Puts options for the server before those of a CALL_START, which so win. */
void call_prepend_options(Call *call, const char *options);

/* The call's command line for the real program in "bindir". */
void call_real_arguments(const Call *call, const char *bindir, Args *out);

#endif
