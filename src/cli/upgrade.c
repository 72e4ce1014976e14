#include "cli/commands.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/major.h"
#include "rehearse/rehearse.h"
#include "replay/process.h"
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
        site->old.bindir = bindir_unwrap(arena, values[OPTION_OLD_BINDIR]);
    site->new.bindir = values[OPTION_NEW_BINDIR] ? bindir_unwrap(arena, values[OPTION_NEW_BINDIR])
                                                 : default_bindir(invocation);
    if (site->new.bindir != NULL)
        pg_upgrade = bindir_find_pg_upgrade(arena, site->new.bindir);
    if (pg_upgrade == NULL) {
        if (site->new.bindir != NULL)
            error_set(&invocation->error, "could not find pg_upgrade in \"%s\"", site->new.bindir);
        else
            error_set(&invocation->error, "could not find the new version's pg_upgrade");
        return error_hint(&invocation->error, "Name the new version's bin directory with -B.");
    }
    args_add(&spec->arguments, pg_upgrade);
    args_add_all(&spec->arguments, invocation->options.passed.items);
    return true;
}

static void describe_cluster(Invocation *invocation, OptionId directory, const Buf *options,
                             Cluster *cluster)
{
    const char *const *values = invocation->options.values;
    const char *user = values[OPTION_USERNAME] ? values[OPTION_USERNAME] : getenv("PGUSER");

    cluster->options = buf_text(options);
    cluster->endpoint.user = text_is_empty(user) ? NULL : user;
    if (cluster->bindir == NULL || values[directory] == NULL)
        return;
    cluster->directory = path_absolute(&invocation->arena, values[directory]);
    cluster->datadir =
        server_data_directory(&invocation->arena, cluster->bindir, cluster->directory);
}

static void describe_site(Invocation *invocation, Site *site)
{
    Arena *arena = &invocation->arena;
    const Options *options = &invocation->options;
    const char *const *values = options->values;

    describe_cluster(invocation, OPTION_OLD_DATADIR, &options->old_options, &site->old);
    describe_cluster(invocation, OPTION_NEW_DATADIR, &options->new_options, &site->new);
    site->new.disposable = true;
    if (site->new.datadir == NULL && values[OPTION_INITDB] != NULL)
        site->new.datadir = site->new.directory;
    if (values[OPTION_SOCKETDIR] != NULL)
        site->socket_directory = path_absolute(arena, values[OPTION_SOCKETDIR]);
    site->old_port = values[OPTION_OLD_PORT] ? (uint16_t)strtol(values[OPTION_OLD_PORT], NULL, 10)
                                             : DEFAULT_PORT;
    site->link = text_is(values[OPTION_TRANSFER], "link");
    site->swap = text_is(values[OPTION_TRANSFER], "swap");
    site->sync_method_given = values[OPTION_SYNC_METHOD] != NULL;
}

/* A command line that is wrong or incomplete is for pg_upgrade to explain. */
static bool is_understood(const Options *options, Site *site)
{
    if (error_is_set(&options->problem)) {
        log_line("this run goes to stock pg_upgrade untouched: %s", options->problem.message.data);
        return false;
    }
    if (options->operands.count > 0 || site->old.datadir == NULL || site->new.datadir == NULL ||
        !file_exists(site->old.bindir))
        return false;

    int version = server_version(site->new.datadir);
    if (version == 0 && options->values[OPTION_INITDB] != NULL)
        version = bindir_version(site->new.bindir);
    site->major = major_find(version / 10000);
    if (site->major == NULL)
        log_line("this run goes to stock pg_upgrade untouched: a new cluster of PostgreSQL %d is "
                 "not accelerated",
                 version / 10000);
    return site->major != NULL;
}

static int run(Invocation *invocation, RunSpec *spec)
{
    const Options *options = &invocation->options;

    /* Stock pg_upgrade, which might know the option, cannot make the cluster. */
    if (options->values[OPTION_INITDB] != NULL && error_is_set(&options->problem)) {
        error_copy(&invocation->error, &options->problem);
        error_hint(&invocation->error, "Try \"pg_hoist upgrade --help\" for more information.");
        return EXIT_FAILURE;
    }

    bool understood = is_understood(options, &spec->site);

    spec->check_only = options->values[OPTION_CHECK] != NULL;
    spec->initdb = options->values[OPTION_INITDB] != NULL;
    spec->accelerate = understood && !spec->check_only;
    spec->untouched = !understood;
    if (spec->initdb && !understood) {
        error_set(&invocation->error,
                  "--initdb needs -b, -D, an old cluster in -d, and a new version of 15 to %d",
                  major_newest()->number);
        error_hint(&invocation->error, "Try \"pg_hoist upgrade --help\" for more information.");
        return EXIT_FAILURE;
    }

    /* Like pg_upgrade, this finds a running old server by its pid file and not by -p or -s. */
    RehearsalSpec inquiry = {.old = spec->site.old,
                             .new_bindir = spec->site.new.bindir,
                             .new_datadir = spec->site.new.datadir,
                             .settings = spec->settings};
    int status = run_upgrade(spec);

    /* A caller's own check may come when the server is down, so a configured stage is left out. */
    if (status == EXIT_SUCCESS && understood && spec->check_only &&
        options->values[OPTION_STAGE] != NULL && spec->settings.stage != NULL)
        status = rehearse_check_stage(&inquiry);
    return status;
}

int command_upgrade(Invocation *invocation)
{
    RunSpec spec = {.settings = invocation->settings};
    int status = EXIT_FAILURE;

    if (getenv(RUN_MARK_VARIABLE) != NULL) {
        error_set(&invocation->error, "the pg_upgrade that pg_hoist ran has called pg_hoist again");
        error_hint(&invocation->error, "Keep the real program beside it, as \"pg_upgrade.real\".");
    } else if (find_programs(invocation, &spec)) {
        describe_site(invocation, &spec.site);
        status = run(invocation, &spec);
    }
    args_free(&spec.arguments);
    return status;
}

bool command_real_version(Invocation *invocation, Buf *out)
{
    RunSpec spec = {0};
    bool ok = find_programs(invocation, &spec) &&
              process_capture((char *[]){spec.arguments.items[0], "--version", NULL}, NULL, out,
                              &invocation->error);

    error_clear(&invocation->error);
    args_free(&spec.arguments);
    return ok;
}
