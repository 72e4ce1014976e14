/* What one version's server says of configuration parameters.  It needs no cluster for that. */
#ifndef CONFIG_PARAMETERS_H
#define CONFIG_PARAMETERS_H

#include "base/map.h"

/* Set the first two, and the rest to zero. */
typedef struct Parameters {
    const char *bindir;
    const char *private_directory;

    Map answers;
    Arena arena;
} Parameters;

/*
 * A question that cannot be put is answered with yes, so that nothing is dropped or refused on a
 * guess.  So is one about an extension's parameter, which any server takes.
 */
bool parameters_exists(Parameters *parameters, const char *name);

/* The value goes on a command line, so it must be no secret. */
bool parameters_takes(Parameters *parameters, const char *name, const char *value);

/* The name under which this version has a parameter of an earlier one; or NULL. */
const char *parameters_successor(Parameters *parameters, const char *name);

void parameters_free(Parameters *parameters);

#endif
