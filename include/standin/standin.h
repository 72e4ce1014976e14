/* What pg_hoist does when it is run under the name of one of PostgreSQL's programs. */
#ifndef STANDIN_STANDIN_H
#define STANDIN_STANDIN_H

#include "base/settings.h"
#include "cluster/wrapdir.h"

/* Settings are loaded only for the calls that need them, so a bad one cannot fail a later call. */
typedef bool SettingsLoader(Settings *settings, Arena *arena, Error *error);

/* Returns the exit status, unless it has replaced this process with the real program. */
int standin_main(const Wrap *wrap, char *const *arguments, SettingsLoader *load_settings);

#endif
