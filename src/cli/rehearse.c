#include "cli/commands.h"

#include <stdlib.h>

#include "base/major.h"
#include "base/path.h"
#include "cluster/bindir.h"
#include "cluster/column_versions.h"
#include "cluster/datadir.h"
#include "cluster/wrapdir.h"
#include "rehearse/rehearse.h"

static bool describe_live(Invocation *invocation, Cluster *old)
{
    Arena *arena = &invocation->arena;
    const char *const *values = invocation->options.values;
    const char *socket_directory = values[OPTION_SOCKETDIR];

    old->bindir = wrapdir_unwrap(arena, values[OPTION_OLD_BINDIR]);
    old->directory = path_absolute(arena, values[OPTION_OLD_DATADIR]);
    old->datadir = datadir_find(arena, old->bindir, old->directory);
    old->options = "";
    old->endpoint =
        (Endpoint){.host = socket_directory ? path_absolute(arena, socket_directory) : NULL,
                   .port = values[OPTION_OLD_PORT],
                   .user = values[OPTION_USERNAME]};
    return old->datadir != NULL ||
           error_set(&invocation->error, "\"%s\" is not a data directory", old->directory);
}

int command_rehearse(Invocation *invocation)
{
    const Options *options = &invocation->options;
    const char *const *values = options->values;
    Error *error = &invocation->error;
    RehearsalSpec spec = {.new_options = buf_text(&options->new_options),
                          .transfer = options_transfer(options),
                          .settings = invocation->settings};

    if (options->operands.count > 0 || values[OPTION_OLD_BINDIR] == NULL ||
        values[OPTION_NEW_BINDIR] == NULL || values[OPTION_OLD_DATADIR] == NULL) {
        error_set(error, "\"rehearse\" needs -b, -B and -d, and takes no other argument");
        command_hint_help(invocation, "rehearse");
        return EXIT_FAILURE;
    }
    if (!command_refuse_root(invocation, "rehearse"))
        return EXIT_FAILURE;
    spec.new_bindir = wrapdir_unwrap(&invocation->arena, values[OPTION_NEW_BINDIR]);
    if (!major_is_accelerated(bindir_major(spec.new_bindir)) ||
        bindir_find_pg_upgrade(&invocation->arena, spec.new_bindir) == NULL) {
        error_set(error, "\"%s\" is not a bin directory of PostgreSQL %s to %s", spec.new_bindir,
                  major_name(major_oldest_accelerated()).text,
                  major_name(major_newest_accelerated()).text);
        return EXIT_FAILURE;
    }
    if (!describe_live(invocation, &spec.old) ||
        !column_versions_check(spec.old.bindir, spec.new_bindir, error))
        return EXIT_FAILURE;
    if (values[OPTION_NEW_DATADIR] != NULL) {
        const char *directory = path_absolute(&invocation->arena, values[OPTION_NEW_DATADIR]);

        spec.new_datadir = datadir_find(&invocation->arena, spec.new_bindir, directory);
        spec.new_datadir = spec.new_datadir ? spec.new_datadir : directory;
    }
    if (values[OPTION_COPY_CONFIG] != NULL)
        spec.configured_like = &spec.old;
    spec.settings.shortcuts = spec.settings.pipeline = true;
    return rehearse_run(&spec);
}
