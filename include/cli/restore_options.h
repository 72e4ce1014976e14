/* What pg_restore's options ask of an ordinary restore. */
#ifndef CLI_RESTORE_OPTIONS_H
#define CLI_RESTORE_OPTIONS_H

#include "cli/options.h"
#include "restore/load.h"

typedef struct RestoreOptions {
    LoadSpec spec; /* as far as the options tell */

    const char *refusal; /* why they are for pg_restore to act on, as a clause; or NULL */
    bool wrong;          /* it will only complain, and read no archive */

    bool needs_listing;
    Args selecting;  /* the options for that listing; the caller frees them */
    Feature feature; /* that pg_restore needs to know them all */
} RestoreOptions;

void restore_options_read(RestoreOptions *restore, const Options *options, Arena *arena);

#endif
