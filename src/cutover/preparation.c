#include "cutover/preparation.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "base/quote.h"
#include "base/signals.h"
#include "config/config_store.h"
#include "cutover/followers.h"
#include "rehearse/rehearse.h"
#include "report/report_file.h"
#include "server/trial.h"

#define MOST_REHEARSALS 3
#define OWN_STAGE "pg_hoist.stage"

/* The shutdown checkpoint, the start and the waits of pg_ctl, none of which a rehearsal has. */
#define STOP_AND_START_SECONDS 0.5

bool preparation_examine(Preparation *preparation, Error *error)
{
    RunContext *context = &preparation->upgrade.context;
    Rows rows = {0};
    bool ok = cluster_query(&context->old, "template1",
                            "SELECT rolname, pg_is_in_recovery() FROM pg_authid WHERE oid = 10",
                            &rows, error);

    if (ok && text_is(rows_text(&rows, 0, 1), "t")) {
        error_set(error, "the server in \"%s\" is a standby", context->old.datadir);
        ok = error_hint(
            error,
            "Cut over on the primary with --standby-kit, and then use \"pg_hoist standby\" here.");
    }
    if (ok && context->old.endpoint.user == NULL)
        context->old.endpoint.user = context->new.endpoint.user =
            preparation->service->endpoint.user =
                arena_strdup(&preparation->arena, rows_text(&rows, 0, 0));
    rows_free(&rows);
    return ok;
}

/* They go before the caller's, which so win.  pg_upgrade puts them between double quotes. */
static void add_server_options(Preparation *preparation, Cluster *cluster, const char *option,
                               const Buf *options, Args *arguments)
{
    Buf escaped = {0};

    if (options->length == 0)
        return;
    quote_within_double_quotes(&escaped, options->data);
    args_add_all(arguments, (char *[]){(char *)option, escaped.data, NULL});
    cluster->options = arena_format(&preparation->arena, "%s %s", options->data, cluster->options);
    buf_free(&escaped);
}

/* A cluster that the operator has made keeps its configuration, unless --copy-config is given. */
static bool copies_configuration(const RunContext *context)
{
    const Cluster *new = &context->new;

    return context->copy_config || config_store_is_present(new->directory) ||
           (text_is(new->directory, new->datadir) && !file_exists_in(new->datadir, "PG_VERSION"));
}

static void inherit_options(Preparation *preparation)
{
    RunSpec *upgrade = &preparation->upgrade;
    RunContext *context = &upgrade->context;
    Service *service = preparation->service;
    Args arguments = {0};

    start_options_read(&service->options, &context->old, &context->new,
                       copies_configuration(context), service->private_directory,
                       preparation->report);
    args_add(&arguments, upgrade->arguments.items[0]);
    add_server_options(preparation, &context->old, "-o", &service->options.old_upgrade, &arguments);
    add_server_options(preparation, &context->new, "-O", &service->options.new_upgrade, &arguments);
    args_add_all(&arguments, upgrade->arguments.items + 1);
    args_free(&upgrade->arguments);
    upgrade->arguments = arguments;
}

static bool create_and_check(Preparation *preparation, Error *error)
{
    RunSpec check = preparation->upgrade;
    const char *live_port = preparation->service->endpoint.port;
    Report report;

    check.initdb = check.check_only = true;
    check.accelerate = false;
    check.context.copy_config = copies_configuration(&check.context);
    check.arguments = (Args){0};
    args_add_all(&check.arguments, preparation->upgrade.arguments.items);
    args_add_all(&check.arguments,
                 (char *[]){"--check", "-p", (char *)live_port, "-P",
                            text_is(live_port, "50432") ? "50433" : "50432", NULL});
    report_init(&report, &check.settings);

    bool ok = run_upgrade_within(&check, &report, error);
    report_take_findings(preparation->report, &report);
    report_free(&report);
    args_free(&check.arguments);
    return ok;
}

/* pg_upgrade's starts have had other options, and other rules of access. */
static bool prove_new_start(Preparation *preparation, Error *error)
{
    const RunContext *context = &preparation->upgrade.context;
    Service *service = preparation->service;
    Cluster new = context->new;

    if (!start_options_keep_address(&service->options, &context->old, &new, preparation->report,
                                    error))
        return false;
    new.options = buf_text(&service->options.new);
    return trial_start(&new, service->private_directory, error) ||
           error_prefix(error, "the new server would not start: ");
}

/* A rehearsal takes over the signals and the process, so it gets one of its own. */
static bool rehearse_apart(const RehearsalSpec *spec, Error *error)
{
    pid_t child = fork();
    bool told = false;
    int status;

    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        _exit(rehearse_run(spec));
    }
    if (child < 0)
        return error_set(error, "could not fork: %s", strerror(errno));
    for (; waitpid(child, &status, WNOHANG) == 0; clock_sleep(SIGNALS_CHECK_MS / 1000.0))
        if (!told && !signals_check(error))
            told = kill(child, SIGTERM) == 0;
    return signals_check(error);
}

static bool rehearse_once(Preparation *preparation, RehearsalSummary *summary, Error *error)
{
    const RunSpec *upgrade = &preparation->upgrade;
    RehearsalSpec spec = {.old = upgrade->context.old,
                          .new_bindir = upgrade->context.new.bindir,
                          .new_options = upgrade->context.new.options,
                          .configured_like = &upgrade->context.new,
                          .for_cutover = true,
                          .settings = upgrade->settings};

    spec.settings.shortcuts = spec.settings.pipeline = true;
    spec.settings.trace = NULL;
    spec.settings.report =
        path_join(&preparation->arena, preparation->service->private_directory, "rehearsal.json");
    unlink(spec.settings.report);
    if (!rehearse_apart(&spec, error))
        return false;
    if (report_take_rehearsal(preparation->report, spec.settings.report, summary, error))
        return true;
    if (preparation->report->failures.count == 0) {
        error_prefix(error, "the rehearsal could not be carried out: ");
        error_hint(error,
                   "Change what its message above names. Or give --no-rehearsal to do without "
                   "it and its stage: the outage is then longer, and the restore untried.");
    }
    return false;
}

/* A database that cannot be staged would be restored again in full each time, to no end. */
static bool rehearse_until_quiet(Preparation *preparation, Error *error)
{
    RehearsalSummary summary;
    Buf duration = {0};

    for (int round = 1; round <= MOST_REHEARSALS; round++) {
        if (!rehearse_once(preparation, &summary, error))
            return false;
        if (summary.changed == 0 || summary.unstaged > 0)
            break;
        if (round == MOST_REHEARSALS)
            log_line(
                "the schema keeps changing; what changes from now on is applied in the outage, without a rehearsal");
    }

    RehearsalReport *figures = &preparation->report->rehearsal;
    preparation->report->expected_outage = figures->staged_downtime + STOP_AND_START_SECONDS;
    clock_describe(preparation->report->expected_outage, &duration);
    log_line("expected outage: %s%s", duration.data,
             preparation->upgrade.context.transfer < TRANSFER_LINK
                 ? ", and the time to copy the data"
                 : "");
    buf_free(&duration);
    return true;
}

/* In the new data directory it is on the right file system, and a later run finds it. */
static void choose_stage(Preparation *preparation)
{
    Settings *settings = &preparation->upgrade.settings;

    preparation->owns_stage = settings->stage == NULL && preparation->rehearse;
    if (preparation->owns_stage)
        settings->stage =
            path_join(&preparation->arena, preparation->upgrade.context.new.datadir, OWN_STAGE);
}

static bool timed(Preparation *preparation, const char *name,
                  bool (*phase)(Preparation *preparation, Error *error), Error *error)
{
    double start = report_now(preparation->report);
    bool ok = phase(preparation, error);

    report_add_phase(preparation->report, name, start);
    return ok;
}

bool preparation_run(Preparation *preparation, Error *error)
{
    inherit_options(preparation);
    if (!timed(preparation, "new cluster", create_and_check, error) ||
        !prove_new_start(preparation, error))
        return false;
    choose_stage(preparation);
    return !preparation->rehearse || timed(preparation, "rehearsal", rehearse_until_quiet, error);
}
