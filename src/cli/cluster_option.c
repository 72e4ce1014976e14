#include "cli/commands.h"

#include <unistd.h>

#include "base/path.h"

/* A variable such as PGDATANEW is meant for another kind of call. */
static const char *given_value(const Options *options, OptionId id)
{
    const char *value = NULL;

    vec_each (given, &options->given)
        if (given->option->id == id)
            value = given->value;
    return value;
}

static void add_option(Options *options, OptionId id, const char *word, const char *value)
{
    options->values[id] = value;
    args_add(&options->passed, word);
    args_add(&options->passed, value);
}

bool command_take_cluster(Invocation *invocation, Command command, Debian *debian)
{
    Options *options = &invocation->options;
    Arena *arena = &invocation->arena;
    Error *error = &invocation->error;
    DebianRequest request = {.cluster = options->values[OPTION_CLUSTER],
                             .prefers_existing = command & (COMMAND_STATUS | COMMAND_ROLLBACK),
                             .new_bindir = given_value(options, OPTION_NEW_BINDIR),
                             .new_datadir = given_value(options, OPTION_NEW_DATADIR)};

    if (given_value(options, OPTION_OLD_BINDIR) || given_value(options, OPTION_OLD_DATADIR))
        return error_set(error, "--cluster cannot be used with -b or -d");
    if (!debian_open(debian, request, error))
        return false;
    invocation->debian = debian;
    add_option(options, OPTION_OLD_BINDIR, "-b", debian->old.bindir);
    add_option(options, OPTION_NEW_BINDIR, "-B", debian->new.bindir);
    add_option(options, OPTION_OLD_DATADIR, "-d", debian->old.directory);
    add_option(options, OPTION_NEW_DATADIR, "-D", debian->new.directory);

    /* pg_upgrade writes its scripts to the working directory, which may be root's own. */
    if (command != COMMAND_CUTOVER || access(path_absolute(arena, "."), W_OK | X_OK) == 0)
        return true;

    const char *directory = path_directory(arena, debian->old.datadir);
    return chdir(directory) == 0 || error_file(error, "change to directory", directory);
}
