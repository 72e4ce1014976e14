#include "cli/commands.h"

#include <stdlib.h>

#include "base/major.h"
#include "base/path.h"
#include "base/signals.h"
#include "cluster/bindir.h"
#include "cluster/column_versions.h"
#include "cluster/datadir.h"
#include "cluster/wrapdir.h"
#include "rehearse/estimate.h"
#include "rehearse/rehearse.h"
#include "report/report_file.h"
#include "report/summary.h"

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

static int rehearse(Invocation *invocation, const UpgradeOptions *options, RehearsalRequest request)
{
    int status = EXIT_FAILURE;
    Report report;
    Error error = {0};
    Buf text = {0};

    signals_mask(SIG_BLOCK);
    if (report_open(&report, &options->settings, &error))
        status = rehearse_run(options, request, &report, &error).status;
    if (report.rehearsal.finished) {
        buf_format(&text, "\nRehearsal %s\n", status == EXIT_SUCCESS ? "passed" : "FAILED");
        command_print(invocation, &text);
        summary_print_findings(&report);
        buf_add_char(&text, '\n');
        estimate_describe(&report, status == EXIT_SUCCESS, options->settings.stage, &text);
        command_print(invocation, &text);
        error_clear(&invocation->error);
    }
    summary_print_result(&report, &error);
    error_clear(&error);
    report_free(&report);
    return status;
}

int command_rehearse(Invocation *invocation)
{
    const Options *options = &invocation->options;
    const char *const *values = options->values;
    Error *error = &invocation->error;
    UpgradeOptions upgrade = {.new.options = buf_text(&options->new_options),
                              .transfer = options_transfer(options),
                              .settings = invocation->settings};

    if (options->operands.count > 0 || values[OPTION_OLD_BINDIR] == NULL ||
        values[OPTION_NEW_BINDIR] == NULL || values[OPTION_OLD_DATADIR] == NULL) {
        error_set(error, "\"rehearse\" needs -b, -B and -d, and takes no other argument");
        command_hint_help(invocation);
        return EXIT_FAILURE;
    }
    if (!command_refuse_root(invocation))
        return EXIT_FAILURE;
    upgrade.new.bindir = wrapdir_unwrap(&invocation->arena, values[OPTION_NEW_BINDIR]);
    upgrade.major = bindir_major(upgrade.new.bindir);
    if (!major_is_accelerated(upgrade.major) ||
        bindir_find_pg_upgrade(&invocation->arena, upgrade.new.bindir) == NULL) {
        error_set(error, "\"%s\" is not a bin directory of PostgreSQL %s to %s", upgrade.new.bindir,
                  major_name(major_oldest_accelerated()).text,
                  major_name(major_newest_accelerated()).text);
        return EXIT_FAILURE;
    }
    if (!describe_live(invocation, &upgrade.old) ||
        !column_versions_check(upgrade.old.bindir, upgrade.new.bindir, error))
        return EXIT_FAILURE;
    if (values[OPTION_NEW_DATADIR] != NULL) {
        const char *directory = path_absolute(&invocation->arena, values[OPTION_NEW_DATADIR]);

        upgrade.new.datadir = datadir_find(&invocation->arena, upgrade.new.bindir, directory);
        upgrade.new.datadir = upgrade.new.datadir ? upgrade.new.datadir : directory;
    }
    upgrade.settings.shortcuts = upgrade.settings.pipeline = true;
    command_ignore_server_variables();
    return rehearse(
        invocation, &upgrade,
        (RehearsalRequest){.configured_like = values[OPTION_COPY_CONFIG] ? &upgrade.old : NULL,
                           .checks_beforehand = true});
}
