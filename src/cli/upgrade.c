#include "cli/commands.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/major.h"
#include "cli/configure.h"
#include "upgrade/bindir.h"
#include "upgrade/run.h"
#include "upgrade/server.h"

#define DEFAULT_PORT 50432

/* Without -B: beside this program if it has pg_upgrade's place, in PATH, or where packages go. */
static const char *default_bindir(Invocation *invocation)
{
    Arena *arena = &invocation->arena;
    const char *datadir = invocation->options.values[OPTION_NEW_DATADIR];
    const char *own = bindir_of_command(arena, invocation->program);
    int version = datadir ? server_version(datadir) : 0;
    const char *const candidates[] = {
        own ? bindir_unwrap(arena, own) : NULL,
        bindir_search_path(arena),
        arena_format(arena, "/usr/lib/postgresql/%d/bin", version / 10000),
        arena_format(arena, "/usr/pgsql-%d/bin", version / 10000),
    };
    const char *fallback = NULL;

    for (size_t i = 0; i < lengthof(candidates); i++) {
        if (candidates[i] == NULL || bindir_find_pg_upgrade(arena, candidates[i]) == NULL)
            continue;
        if (version == 0 || bindir_version(candidates[i]) == version)
            return candidates[i];
        fallback = fallback ? fallback : candidates[i];
    }
    return fallback;
}

static bool find_programs(Invocation *invocation, RunSpec *spec)
{
    Arena *arena = &invocation->arena;
    const char *const *values = invocation->options.values;
    Site *site = &spec->site;
    const char *pg_upgrade = NULL;

    if (values[OPTION_OLD_BINDIR] != NULL)
        site->old_bindir = bindir_unwrap(arena, values[OPTION_OLD_BINDIR]);
    site->new_bindir = values[OPTION_NEW_BINDIR] ? bindir_unwrap(arena, values[OPTION_NEW_BINDIR])
                                                 : default_bindir(invocation);
    if (site->new_bindir != NULL)
        pg_upgrade = bindir_find_pg_upgrade(arena, site->new_bindir);
    if (pg_upgrade == NULL) {
        if (site->new_bindir != NULL)
            error_set(&invocation->error, "could not find pg_upgrade in \"%s\"", site->new_bindir);
        else
            error_set(&invocation->error, "could not find the new version's pg_upgrade");
        return error_hint(&invocation->error, "Name the new version's bin directory with -B.");
    }
    args_add(&spec->arguments, pg_upgrade);
    args_add_all(&spec->arguments, invocation->options.passed.items);
    return true;
}

static void describe_site(Invocation *invocation, Site *site)
{
    Arena *arena = &invocation->arena;
    const char *const *values = invocation->options.values;

    if (site->old_bindir != NULL && values[OPTION_OLD_DATADIR] != NULL)
        site->old_datadir =
            server_data_directory(arena, site->old_bindir, values[OPTION_OLD_DATADIR]);
    if (values[OPTION_NEW_DATADIR] != NULL)
        site->new_datadir =
            server_data_directory(arena, site->new_bindir, values[OPTION_NEW_DATADIR]);
    if (values[OPTION_SOCKETDIR] != NULL)
        site->socket_directory = path_absolute(arena, values[OPTION_SOCKETDIR]);
    site->old_port = values[OPTION_OLD_PORT] ? (uint16_t)strtol(values[OPTION_OLD_PORT], NULL, 10)
                                             : DEFAULT_PORT;
    site->swap = text_is(values[OPTION_TRANSFER], "swap");
    site->sync_method_given = values[OPTION_SYNC_METHOD] != NULL;
}

/* A command line that is wrong or incomplete is for pg_upgrade to explain. */
static bool is_understood(const Options *options, const Site *site)
{
    if (error_is_set(&options->problem)) {
        log_line("this run goes to stock pg_upgrade untouched: %s", options->problem.message.data);
        return false;
    }
    if (options->operands.count > 0 || site->old_datadir == NULL || site->new_datadir == NULL ||
        !file_exists(site->old_bindir))
        return false;

    int major = server_version(site->new_datadir) / 10000;
    if (major_find(major) == NULL)
        log_line("this run goes to stock pg_upgrade untouched: a new cluster of PostgreSQL %d is "
                 "not accelerated",
                 major);
    return major_find(major) != NULL;
}

/* Like pg_upgrade, this finds a running old server by its pid file and not by -p or -s. */
static int check_stage(Invocation *invocation, const RunSpec *run)
{
    RehearsalSpec spec = {.new_bindir = run->site.new_bindir,
                          .new_datadir = run->site.new_datadir,
                          .settings = run->settings};

    if (!command_describe_live(invocation, &spec))
        return EXIT_FAILURE;
    spec.endpoint.host = spec.endpoint.port = NULL;

    return rehearse_check_stage(&spec);
}

int command_upgrade(Invocation *invocation)
{
    const Options *options = &invocation->options;
    RunSpec spec = {0};
    int status = EXIT_FAILURE;

    if (configure(&spec.settings, options, &invocation->arena, &invocation->error) &&
        find_programs(invocation, &spec)) {
        describe_site(invocation, &spec.site);

        bool understood = is_understood(options, &spec.site);
        spec.check_only = options->values[OPTION_CHECK] != NULL;
        spec.accelerate = understood && !spec.check_only;
        spec.untouched = !understood;
        status = run_upgrade(&spec);
        if (status == EXIT_SUCCESS && understood && spec.check_only && spec.settings.stage != NULL)
            status = check_stage(invocation, &spec);
    }
    args_free(&spec.arguments);
    return status;
}
