/* An ordinary restore: an archive, with its data, into a running server. */
#ifndef RESTORE_LOAD_H
#define RESTORE_LOAD_H

#include "base/settings.h"
#include "restore/selection.h"
#include "restore/target.h"

typedef struct LoadSpec {
    Archive *archive;
    int input;
    bool seekable;
    Span first_data; /* read from a pipe along with the table of contents */

    const Target *target;
    Selection selection;
    const char *role; /* or NULL */
    const Settings *settings;
    bool exit_on_error;
    bool no_schema;        /* the options ask for none */
    bool disable_triggers; /* which holds only if no schema is restored */
    bool skip_failed_tables;
    bool verbose;
} LoadSpec;

/* Why the archive must go to pg_restore, as a clause; or NULL. */
const char *load_refusal(const LoadSpec *spec);

/* Returns pg_restore's exit status, having printed whatever there is to say. */
int load_run(const LoadSpec *spec);

#endif
