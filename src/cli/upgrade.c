#include "cli/commands.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/log.h"
#include "base/major.h"
#include "base/path.h"
#include "cluster/bindir.h"
#include "cluster/column_versions.h"
#include "cluster/datadir.h"
#include "cluster/wrapdir.h"
#include "io/capture.h"
#include "io/process.h"
#include "rehearse/rehearse.h"
#include "upgrade/run.h"

#define DEFAULT_PORT 50432

/* Without -B: beside this program if it has pg_upgrade's place, in PATH, or where packages go. */
static const char *default_bindir(Invocation *invocation)
{
    Arena *arena = &invocation->arena;
    const char *datadir = invocation->options.values[OPTION_NEW_DATADIR];
    const char *own = bindir_of_command(arena, invocation->program);
    Major version = datadir ? datadir_major(datadir) : 0;
    const char *const candidates[] = {
        own ? wrapdir_unwrap(arena, own) : NULL,
        bindir_search_path(arena),
        arena_format(arena, "/usr/lib/postgresql/%s/bin", major_name(version).text),
        arena_format(arena, "/usr/pgsql-%s/bin", major_name(version).text),
    };
    const char *fallback = NULL;

    for (size_t i = 0; i < lengthof(candidates); i++) {
        if (candidates[i] == NULL || bindir_find_pg_upgrade(arena, candidates[i]) == NULL)
            continue;
        if (version == 0 || bindir_major(candidates[i]) == version)
            return candidates[i];
        fallback = fallback ? fallback : candidates[i];
    }
    return fallback;
}

static bool find_programs(Invocation *invocation, RunSpec *spec)
{
    Arena *arena = &invocation->arena;
    const char *const *values = invocation->options.values;
    RunContext *context = &spec->context;
    const char *pg_upgrade = NULL;

    if (values[OPTION_OLD_BINDIR] != NULL)
        context->old.bindir = wrapdir_unwrap(arena, values[OPTION_OLD_BINDIR]);
    context->new.bindir = values[OPTION_NEW_BINDIR]
                              ? wrapdir_unwrap(arena, values[OPTION_NEW_BINDIR])
                              : default_bindir(invocation);
    if (context->new.bindir != NULL)
        pg_upgrade = bindir_find_pg_upgrade(arena, context->new.bindir);
    if (pg_upgrade == NULL) {
        if (context->new.bindir != NULL)
            error_set(&invocation->error, "could not find pg_upgrade in \"%s\"",
                      context->new.bindir);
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
    cluster->datadir = datadir_find(&invocation->arena, cluster->bindir, cluster->directory);
}

static void describe_run(Invocation *invocation, bool may_create, RunContext *context)
{
    Arena *arena = &invocation->arena;
    const Options *options = &invocation->options;
    const char *const *values = options->values;

    describe_cluster(invocation, OPTION_OLD_DATADIR, &options->old_options, &context->old);
    describe_cluster(invocation, OPTION_NEW_DATADIR, &options->new_options, &context->new);
    context->new.disposable = true;
    if (context->new.datadir == NULL && may_create)
        context->new.datadir = context->new.directory;
    if (values[OPTION_SOCKETDIR] != NULL)
        context->socket_directory = path_absolute(arena, values[OPTION_SOCKETDIR]);
    context->old_port = values[OPTION_OLD_PORT]
                            ? (uint16_t)strtol(values[OPTION_OLD_PORT], NULL, 10)
                            : DEFAULT_PORT;
    context->transfer = options_transfer(options);
    context->copy_config = values[OPTION_COPY_CONFIG] != NULL;
    if (values[OPTION_WALDIR] != NULL)
        context->waldir = path_absolute(arena, values[OPTION_WALDIR]);
    context->no_statistics = values[OPTION_NO_STATISTICS] != NULL;
    context->verbose = values[OPTION_VERBOSE] != NULL;
    context->sync_method_given = values[OPTION_SYNC_METHOD] != NULL;
}

/* A command line that is wrong or incomplete is for pg_upgrade to explain. */
static bool is_understood(const Options *options, bool may_create, RunContext *context)
{
    if (error_is_set(&options->problem)) {
        log_line("this run goes to stock pg_upgrade untouched: %s", options->problem.message.data);
        return false;
    }
    if (options->operands.count > 0 || context->old.datadir == NULL ||
        context->new.datadir == NULL || !file_exists(context->old.bindir))
        return false;

    Major version = datadir_major(context->new.datadir);
    if (version == 0 && may_create)
        version = bindir_major(context->new.bindir);
    context->major = version;
    if (!major_is_accelerated(version) && !may_create)
        log_line("this run goes to stock pg_upgrade untouched: a new cluster of PostgreSQL %s is "
                 "not accelerated",
                 major_name(version).text);
    return major_is_accelerated(version);
}

static bool describe(Invocation *invocation, const char *who, bool may_create, RunSpec *spec)
{
    const Options *options = &invocation->options;
    const char *command = text_is(who, "\"cutover\"") ? "cutover" : "upgrade";
    RunContext *context = &spec->context;

    if (!find_programs(invocation, spec))
        return false;
    describe_run(invocation, may_create, context);

    /* Stock pg_upgrade, which might know the option, cannot do what was asked for. */
    if (who != NULL && error_is_set(&options->problem)) {
        error_copy(&invocation->error, &options->problem);
        return command_hint_help(invocation, command);
    }
    spec->untouched = !is_understood(options, may_create, context);
    spec->check_only = options->values[OPTION_CHECK] != NULL;
    spec->initdb = may_create;
    spec->accelerate = !spec->untouched && !spec->check_only;
    if (!spec->untouched &&
        !column_versions_check(context->old.bindir, context->new.bindir, &invocation->error))
        return false;
    if (who == NULL || !spec->untouched)
        return !may_create || command_keep_apart(invocation, &context->old, &context->new);
    error_set(&invocation->error,
              "%s needs -b, -D, an old cluster in -d, and a new version of %s to %s", who,
              major_name(major_oldest_accelerated()).text,
              major_name(major_newest_accelerated()).text);
    return command_hint_help(invocation, command);
}

bool command_describe_upgrade(Invocation *invocation, const char *who, RunSpec *spec)
{
    return describe(invocation, who, true, spec);
}

static int run(Invocation *invocation, RunSpec *spec)
{
    const Options *options = &invocation->options;
    const char *const *values = options->values;
    bool initdb = values[OPTION_INITDB] != NULL;

    if (!initdb && (values[OPTION_COPY_CONFIG] != NULL || values[OPTION_WALDIR] != NULL)) {
        error_set(&invocation->error, "%s needs --initdb",
                  values[OPTION_WALDIR] ? "--waldir" : "--copy-config");
        error_hint(&invocation->error, "With --initdb, an unused cluster in -D is kept.");
        return EXIT_FAILURE;
    }
    if (!describe(invocation,
                  initdb                       ? "--initdb"
                  : spec->settings.standby_kit ? "--standby-kit"
                                               : NULL,
                  initdb, spec))
        return EXIT_FAILURE;

    /* Like pg_upgrade, this finds a running old server by its pid file and not by -p or -s. */
    RehearsalSpec inquiry = {.old = spec->context.old,
                             .new_bindir = spec->context.new.bindir,
                             .new_datadir = spec->context.new.datadir,
                             .settings = spec->settings};
    int status = run_upgrade(spec);

    /* A caller's own check may come when the server is down, so a configured stage is left out. */
    if (status == EXIT_SUCCESS && !spec->untouched && spec->check_only &&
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
    } else {
        status = run(invocation, &spec);
    }
    args_free(&spec.arguments);
    return status;
}

bool command_real_version(Invocation *invocation, Buf *out)
{
    RunSpec spec = {0};
    bool ok = find_programs(invocation, &spec) &&
              capture_program((char *[]){spec.arguments.items[0], "--version", NULL}, NULL, out,
                              &invocation->error);

    error_clear(&invocation->error);
    args_free(&spec.arguments);
    return ok;
}
