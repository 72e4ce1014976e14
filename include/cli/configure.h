/* Settles pg_hoist's own settings: an option beats a variable, which beats the default. */
#ifndef CLI_CONFIGURE_H
#define CLI_CONFIGURE_H

#include "cli/options.h"
#include "upgrade/settings.h"

/* "options" may be NULL.  Strings are put in the arena. */
bool configure(Settings *settings, const Options *options, Arena *arena, Error *error) MUST_CHECK;

#endif
