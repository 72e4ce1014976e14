/* The commands that work on two clusters' files: status, rollback and standby. */
#include "cli/commands.h"

#include <stdlib.h>

#include "base/path.h"
#include "cluster/bindir.h"
#include "cluster/datadir.h"
#include "cluster/wrapdir.h"
#include "standby/standby.h"
#include "state/rollback.h"
#include "state/status.h"

/* Either directory may be missing, or be a configuration-only one. */
static bool describe_cluster(Invocation *invocation, OptionId bindir, OptionId directory,
                             Cluster *cluster)
{
    Arena *arena = &invocation->arena;
    const char *const *values = invocation->options.values;

    *cluster = (Cluster){.bindir = wrapdir_unwrap(arena, values[bindir]),
                         .directory = path_absolute(arena, values[directory]),
                         .options = ""};
    cluster->datadir = datadir_find(arena, cluster->bindir, cluster->directory);
    if (cluster->datadir == NULL)
        cluster->datadir =
            invocation->debian ? invocation->debian->new.datadir : cluster->directory;

    Major major = datadir_major(cluster->datadir);
    if (bindir_major(cluster->bindir) != 0 &&
        (major == 0 || major == bindir_major(cluster->bindir)))
        return true;
    error_set(&invocation->error, "\"%s\" is not the bin directory for \"%s\"", cluster->bindir,
              cluster->datadir);
    return error_hint(&invocation->error,
                      "-b and -d are for the old cluster, -B and -D for the new.");
}

static bool describe_clusters(Invocation *invocation, Cluster *old, Cluster *new)
{
    const Options *options = &invocation->options;
    const char *const *values = options->values;

    if (options->operands.count > 0 || values[OPTION_OLD_BINDIR] == NULL ||
        values[OPTION_NEW_BINDIR] == NULL || values[OPTION_OLD_DATADIR] == NULL ||
        values[OPTION_NEW_DATADIR] == NULL) {
        error_set(&invocation->error, "\"%s\" needs -b, -B, -d and -D, and takes no other argument",
                  invocation->command);
        command_hint_help(invocation);
        return false;
    }
    if (!command_refuse_root(invocation) ||
        !describe_cluster(invocation, OPTION_OLD_BINDIR, OPTION_OLD_DATADIR, old) ||
        !describe_cluster(invocation, OPTION_NEW_BINDIR, OPTION_NEW_DATADIR, new))
        return false;
    if (bindir_major(old->bindir) <= bindir_major(new->bindir))
        return command_keep_apart(invocation, old, new);
    error_set(&invocation->error, "the old cluster is of a later version than the new one");
    return error_hint(&invocation->error,
                      "-b and -d are for the old cluster, -B and -D for the new.");
}

/* A configured report is an upgrade's, and must not be overwritten by these. */
static const char *own_report(Invocation *invocation)
{
    const char *path = invocation->options.values[OPTION_REPORT];

    return text_is_empty(path) ? NULL : path_absolute(&invocation->arena, path);
}

int command_status(Invocation *invocation)
{
    Cluster old;
    Cluster new;
    Buf text = {0};
    bool ok = describe_clusters(invocation, &old, &new) &&
              status_describe(&old, &new, own_report(invocation), &text, &invocation->error);

    return command_print(invocation, &text) == EXIT_SUCCESS && ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_rollback(Invocation *invocation)
{
    Cluster old;
    Cluster new;

    return describe_clusters(invocation, &old, &new)
               ? rollback_run(&old, &new, invocation->debian, &invocation->error)
               : EXIT_FAILURE;
}

int command_standby(Invocation *invocation)
{
    const Options *options = &invocation->options;
    const char *const *values = options->values;
    const Settings *given = &invocation->settings;
    StandbySpec spec = {
        .kit = values[OPTION_KIT],
        .transfer = values[OPTION_TRANSFER] ? options_transfer(options) : TRANSFER_LINK,
        .restart = values[OPTION_RESTART] != NULL,
        .debian = invocation->debian,
        .settings = {.jobs = 1, .report = own_report(invocation), .timeout = given->timeout}};

    if (spec.restart) {
        spec.settings.stop_command = given->stop_command;
        spec.settings.start_command = given->start_command;
        spec.settings.restart_old_command = given->restart_old_command;
    } else if (values[OPTION_STOP_COMMAND] || values[OPTION_START_COMMAND] ||
               values[OPTION_RESTART_OLD_COMMAND]) {
        error_set(&invocation->error, "a stop or start command needs --restart");
        return EXIT_FAILURE;
    }

    if (!describe_clusters(invocation, &spec.old, &spec.new))
        return EXIT_FAILURE;
    if (spec.kit == NULL) {
        error_set(&invocation->error, "\"standby\" needs --kit");
        error_hint(&invocation->error, "--standby-kit writes that file on the primary.");
        return EXIT_FAILURE;
    }
    command_ignore_server_variables();
    spec.old.endpoint.user = values[OPTION_USERNAME];
    spec.old.options = buf_text(&options->old_options);
    if (values[OPTION_WALDIR] != NULL)
        spec.waldir = path_absolute(&invocation->arena, values[OPTION_WALDIR]);
    return standby_run(&spec);
}
