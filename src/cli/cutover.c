#include "cli/commands.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "cluster/bindir.h"
#include "cluster/datadir.h"
#include "cluster/wrapdir.h"
#include "config/command_line.h"
#include "cutover/cutover.h"
#include "server/postmaster.h"

static const char *datadir_of(Invocation *invocation, const char *bindir, OptionId directory)
{
    const char *value = invocation->options.values[directory];

    return value ? datadir_find(&invocation->arena, bindir, value) : NULL;
}

/* Only -D is of the old version, and either its server runs or -d is of a later one. */
static bool refuse_swapped(Invocation *invocation, Major major, const char *old, const char *new)
{
    Major found = old ? datadir_major(old) : 0;

    return new == NULL || datadir_major(new) != major || found == major ||
           (found < major && !postmaster_is_running(new)) ||
           error_set(&invocation->error,
                     "-d and -D are swapped: \"%s\" is the old cluster, and belongs after -d",
                     invocation->options.values[OPTION_NEW_DATADIR]);
}

/* The old cluster is of the version of -B, and not of that of -b. */
static bool refuse_swapped_programs(Invocation *invocation, Major major, const char *old)
{
    const char *new_bindir = invocation->options.values[OPTION_NEW_BINDIR];
    Major found = old ? datadir_major(old) : 0;

    return found == 0 || new_bindir == NULL || major <= found ||
           bindir_major(wrapdir_unwrap(&invocation->arena, new_bindir)) != found ||
           error_set(&invocation->error,
                     "-b and -B are swapped: \"%s\" has the old programs, and belongs after -b",
                     new_bindir);
}

/* pg_upgrade would say so only after the new cluster has been created. */
static bool may_write_here(Invocation *invocation)
{
    if (access(".", R_OK | W_OK | X_OK) == 0)
        return true;
    error_set(&invocation->error, "cannot write in the current directory");
    return error_hint(&invocation->error,
                      "Change to a directory of your own, which will get delete_old_cluster.sh.");
}

/* pg_upgrade must be given the directory that has postgresql.conf. */
static void find_configuration(Invocation *invocation, const char *bindir)
{
    Arena *arena = &invocation->arena;
    Options *options = &invocation->options;
    const char *given = options->values[OPTION_OLD_DATADIR];
    CommandLine start;

    if (given == NULL || !file_exists_in(given, "PG_VERSION") ||
        file_exists_in(given, "postgresql.conf"))
        return;
    command_line_read(&start, given);

    const char *directory = start.directory;
    vec_each (setting, &start.settings)
        if (text_is(setting->name, "config_file"))
            directory = path_directory(arena, setting->value);

    const char *datadir =
        text_starts_with(directory, "/") ? datadir_find(arena, bindir, directory) : NULL;
    if (datadir != NULL && text_is(path_resolve(arena, datadir), path_resolve(arena, given))) {
        options->values[OPTION_OLD_DATADIR] = arena_strdup(arena, directory);
        args_add_all(&options->passed, (char *[]){"-d", (char *)directory, NULL});
    }
    command_line_free(&start);
}

static bool read_directories(Invocation *invocation)
{
    const char *given = invocation->options.values[OPTION_OLD_BINDIR];
    const char *bindir = given ? wrapdir_unwrap(&invocation->arena, given) : NULL;

    if (bindir == NULL)
        return true;
    find_configuration(invocation, bindir);

    const char *old = datadir_of(invocation, bindir, OPTION_OLD_DATADIR);
    const char *new = datadir_of(invocation, bindir, OPTION_NEW_DATADIR);
    Major major = bindir_major(bindir);
    return refuse_swapped(invocation, major, old, new) &&
           refuse_swapped_programs(invocation, major, old);
}

int command_cutover(Invocation *invocation)
{
    const char *const *values = invocation->options.values;
    CutoverRequest request = {.rehearse = values[OPTION_NO_REHEARSAL] == NULL,
                              .check_only = values[OPTION_CHECK] != NULL,
                              .debian = invocation->debian};
    UpgradeOptions options = {.english = true, .outlives_terminal = true};

    if (!command_refuse_root(invocation) || !read_directories(invocation) ||
        !command_read_upgrade(invocation, "\"cutover\"", true, &options) ||
        !may_write_here(invocation))
        return EXIT_FAILURE;

    /* A configured stage would be one that nobody has asked for. */
    if (!request.rehearse && values[OPTION_STAGE] == NULL)
        options.settings.stage = NULL;
    if (!request.rehearse && options.settings.max_outage > 0) {
        error_set(&invocation->error, "--max-outage cannot be used with --no-rehearsal");
        error_hint(&invocation->error, "The expected outage comes from the rehearsal.");
        return EXIT_FAILURE;
    }
    vec_each (given, &invocation->options.given)
        if (given->option->id == OPTION_KEEP_STANDBY)
            args_add(&request.kept, given->value);
    options.copy_config |= request.debian != NULL;
    options.settings.carry_statistics = true;
    options.settings.brief = !options.verbose;
    command_ignore_server_variables();

    int status = cutover_run(&options, request);
    args_free(&request.kept);
    return status;
}
