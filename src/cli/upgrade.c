#include "cli/commands.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/log.h"
#include "base/major.h"
#include "base/path.h"
#include "base/signals.h"
#include "cluster/bindir.h"
#include "cluster/column_versions.h"
#include "cluster/datadir.h"
#include "cluster/wrapdir.h"
#include "io/capture.h"
#include "io/process.h"
#include "rehearse/rehearse.h"
#include "upgrade/command.h"
#include "upgrade/pg_upgrade.h"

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

static bool find_programs(Invocation *invocation, UpgradeOptions *upgrade)
{
    Arena *arena = &invocation->arena;
    const char *const *values = invocation->options.values;

    if (values[OPTION_OLD_BINDIR] != NULL)
        upgrade->old.bindir = wrapdir_unwrap(arena, values[OPTION_OLD_BINDIR]);
    upgrade->new.bindir = values[OPTION_NEW_BINDIR]
                              ? wrapdir_unwrap(arena, values[OPTION_NEW_BINDIR])
                              : default_bindir(invocation);
    if (upgrade->new.bindir != NULL)
        upgrade->pg_upgrade = bindir_find_pg_upgrade(arena, upgrade->new.bindir);
    if (upgrade->pg_upgrade == NULL) {
        if (upgrade->new.bindir != NULL)
            error_set(&invocation->error, "could not find pg_upgrade in \"%s\"",
                      upgrade->new.bindir);
        else
            error_set(&invocation->error, "could not find the new version's pg_upgrade");
        return error_hint(&invocation->error, "Name the new version's bin directory with -B.");
    }
    upgrade->passed = invocation->options.passed.items;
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

static void describe_run(Invocation *invocation, bool may_create, UpgradeOptions *upgrade)
{
    Arena *arena = &invocation->arena;
    const Options *options = &invocation->options;
    const char *const *values = options->values;

    describe_cluster(invocation, OPTION_OLD_DATADIR, &options->old_options, &upgrade->old);
    describe_cluster(invocation, OPTION_NEW_DATADIR, &options->new_options, &upgrade->new);
    upgrade->settings = invocation->settings;
    upgrade->new.disposable = true;
    if (upgrade->new.datadir == NULL && may_create)
        upgrade->new.datadir =
            invocation->debian ? invocation->debian->new.datadir : upgrade->new.directory;
    if (values[OPTION_SOCKETDIR] != NULL)
        upgrade->socket_directory = path_absolute(arena, values[OPTION_SOCKETDIR]);
    upgrade->old_port = values[OPTION_OLD_PORT]
                            ? (uint16_t)strtol(values[OPTION_OLD_PORT], NULL, 10)
                            : DEFAULT_PORT;
    upgrade->transfer = options_transfer(options);
    upgrade->copy_config = values[OPTION_COPY_CONFIG] != NULL;
    if (values[OPTION_WALDIR] != NULL)
        upgrade->waldir = path_absolute(arena, values[OPTION_WALDIR]);
    upgrade->no_statistics = values[OPTION_NO_STATISTICS] != NULL;
    upgrade->verbose = values[OPTION_VERBOSE] != NULL;
    upgrade->no_sync = values[OPTION_NO_SYNC] != NULL;
    upgrade->signedness_given = values[OPTION_SIGNEDNESS] != NULL;
    upgrade->sync_method_given = values[OPTION_SYNC_METHOD] != NULL;
}

/* A command line that is wrong or incomplete is for pg_upgrade to explain. */
static bool is_understood(const Options *options, bool may_create, UpgradeOptions *upgrade)
{
    if (error_is_set(&options->problem)) {
        log_line("this run goes to stock pg_upgrade untouched: %s", options->problem.message.data);
        return false;
    }
    if (options->operands.count > 0 || upgrade->old.datadir == NULL ||
        upgrade->new.datadir == NULL || !file_exists(upgrade->old.bindir))
        return false;

    Major version = datadir_major(upgrade->new.datadir);
    if (version == 0 && may_create)
        version = bindir_major(upgrade->new.bindir);
    upgrade->major = version;
    if (!major_is_accelerated(version) && !may_create)
        log_line("this run goes to stock pg_upgrade untouched: a new cluster of PostgreSQL %s is "
                 "not accelerated",
                 major_name(version).text);
    return major_is_accelerated(version);
}

static bool are_compatible(Invocation *invocation, const UpgradeOptions *upgrade)
{
    return column_versions_check(upgrade->old.bindir, upgrade->new.bindir, &invocation->error);
}

static bool is_missing(const char *directory)
{
    return directory != NULL && !file_exists(directory);
}

/* For a command line that is not understood, and that cannot be left to pg_upgrade. */
static void explain(const Options *options, const char *who, const UpgradeOptions *upgrade,
                    Error *error)
{
    const Cluster *old = &upgrade->old;

    if (is_missing(old->bindir) || is_missing(old->directory))
        error_set(error, "directory \"%s\" does not exist",
                  is_missing(old->bindir) ? old->bindir : old->directory);
    else if (options->operands.count > 0)
        error_set(error, "too many command-line arguments (first is \"%s\")",
                  options->operands.items[0]);
    else if (old->directory != NULL && old->datadir == NULL)
        error_set(error, "\"%s\" is not a data directory", old->directory);
    else if (options->values[OPTION_NEW_DATADIR] == NULL)
        error_set(error, "%s needs the new data directory, from -D or PGDATANEW", who);
    else
        error_set(error, "%s needs -b, -D, an old cluster in -d, and a new version of %s to %s",
                  who, major_name(major_oldest_accelerated()).text,
                  major_name(major_newest_accelerated()).text);
}

bool command_read_upgrade(Invocation *invocation, const char *who, bool may_create,
                          UpgradeOptions *upgrade)
{
    const Options *options = &invocation->options;

    if (!find_programs(invocation, upgrade))
        return false;
    describe_run(invocation, may_create, upgrade);
    if (error_is_set(&options->problem))
        error_copy(&invocation->error, &options->problem);
    else if (is_understood(options, may_create, upgrade))
        return are_compatible(invocation, upgrade) &&
               (!may_create || command_keep_apart(invocation, &upgrade->old, &upgrade->new));
    else
        explain(options, who, upgrade, &invocation->error);
    return command_hint_help(invocation);
}

/* Stock pg_upgrade gets whatever pg_hoist does not understand, unless an option needs pg_hoist. */
static bool read_request(Invocation *invocation, UpgradeOptions *upgrade, UpgradeRequest *request)
{
    const char *const *values = invocation->options.values;

    request->initdb = values[OPTION_INITDB] != NULL;
    request->check_only = values[OPTION_CHECK] != NULL;
    if (getenv(PG_UPGRADE_MARK_VARIABLE) != NULL) {
        error_set(&invocation->error, "the pg_upgrade that pg_hoist ran has called pg_hoist again");
        return error_hint(&invocation->error,
                          "Keep the real program beside it, as \"pg_upgrade.real\".");
    }
    if (!request->initdb && (values[OPTION_COPY_CONFIG] != NULL || values[OPTION_WALDIR] != NULL)) {
        error_set(&invocation->error, "%s needs --initdb",
                  values[OPTION_WALDIR] ? "--waldir" : "--copy-config");
        return error_hint(&invocation->error, "With --initdb, an unused cluster in -D is kept.");
    }
    if (request->initdb || invocation->settings.standby_kit != NULL)
        return command_read_upgrade(invocation, request->initdb ? "--initdb" : "--standby-kit",
                                    request->initdb, upgrade);
    if (!find_programs(invocation, upgrade))
        return false;
    describe_run(invocation, false, upgrade);
    request->untouched = !is_understood(&invocation->options, false, upgrade);
    upgrade->settings.pipeline &= !request->untouched;
    return request->untouched || are_compatible(invocation, upgrade);
}

int command_upgrade(Invocation *invocation)
{
    UpgradeOptions upgrade = {0};
    UpgradeRequest request = {0};
    Error error = {0};

    if (!read_request(invocation, &upgrade, &request))
        return EXIT_FAILURE;

    int status = upgrade_command_run(&upgrade, request);

    /* A caller's own check may come when the server is down, so a configured stage is left out. */
    if (status == EXIT_SUCCESS && !request.untouched && request.check_only &&
        invocation->options.values[OPTION_STAGE] != NULL && upgrade.settings.stage != NULL) {
        command_ignore_server_variables();
        signals_mask(SIG_BLOCK);
        status = rehearse_check_stage(&upgrade, &error).status;
        log_error(&error, "error");
        error_clear(&error);
    }
    return status;
}

bool command_real_version(Invocation *invocation, Buf *out)
{
    UpgradeOptions upgrade = {0};
    bool ok = find_programs(invocation, &upgrade) &&
              capture_program((char *[]){(char *)upgrade.pg_upgrade, "--version", NULL}, NULL, out,
                              &invocation->error);

    error_clear(&invocation->error);
    return ok;
}
