#include "upgrade/advice.h"

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "base/quote.h"
#include "cluster/bindir.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "server/postmaster.h"
#include <unistd.h>

/* pg_upgrade renames this file just before it links or moves the first data file. */
static bool is_disabled(const char *datadir)
{
    return !file_exists_in(datadir, CONTROL_FILE) && file_exists_in(datadir, CONTROL_FILE_DISABLED);
}

static bool read_control(const Cluster *cluster, Control *control)
{
    Error unreadable = {0};
    bool ok = control_read(control, cluster->bindir, cluster->datadir, &unreadable);

    error_clear(&unreadable);
    return ok;
}

void advice_read_prior(const RunContext *context, PriorState *prior)
{
    *prior = (PriorState){0};
    if (context->old.datadir == NULL || context->new.datadir == NULL)
        return;
    prior->old_disabled = is_disabled(context->old.datadir);
    prior->new_absent = !file_exists_in(context->new.datadir, "PG_VERSION");
    prior->new_read = !prior->new_absent && read_control(&context->new, &prior->new_control);
    prior->new_pristine = prior->new_read && control_is_pristine(&prior->new_control);
}

/* pg_upgrade's checks use no XID and no OID, and its first change to the new cluster does. */
static bool has_changed_new(const RunContext *context, const PriorState *prior)
{
    Control now = {0};
    bool same = read_control(&context->new, &now) && now.shut_down &&
                text_is(now.counters, prior->new_control.counters);

    control_free(&now);
    return !same;
}

static void list_tablespace_directories(const RunContext *context, Error *error)
{
    Args directories = {0};
    const char *introduction = "Also remove these directories, which would block the next attempt:";

    run_context_list_tablespace_directories(context, &directories);
    vec_each (directory, &directories) {
        if (args_contain(&context->earlier_tablespace_directories, *directory))
            continue;
        if (introduction != NULL)
            error_hint(error, "%s", introduction);
        introduction = NULL;
        error_hint(error, "%s", *directory);
    }
    args_free(&directories);
}

static void advise_retry(const RunContext *context, const PriorState *prior, Error *error)
{
    if (context->record.step >= RECORD_ACCEPTED)
        error_hint(
            error,
            "\"pg_hoist rollback\" with the same -b, -B, -d and -D sets this attempt aside, and makes "
            "way for one with --initdb. Without it:");
    if (prior->new_absent || !has_changed_new(context, prior))
        error_hint(error, "Fix the cause and try again. Nothing was restored into the new cluster, "
                          "so it needs no new initdb unless its settings were the cause.");
    else if (prior->new_pristine && !run_context_new_holds_other_files(context))
        error_hint(error,
                   "To try again, keep the logs and your configuration files, empty \"%s\"%s and "
                   "run initdb there again.",
                   context->new.datadir, context->waldir ? " and the directory of --waldir," : "");
    else
        error_hint(error,
                   "Remove nothing from \"%s\", which held more than initdb's files before this "
                   "run. To try again, run initdb in another directory.",
                   context->new.datadir);
    list_tablespace_directories(context, error);
    if (context->earlier_tablespace_directories.count > 0)
        error_hint(error,
                   "\"%s\" was there before this run, and belongs to another new cluster, which "
                   "may be the live one. Do not remove it until you know which cluster has the "
                   "latest commits.",
                   context->earlier_tablespace_directories.items[0]);
}

static void describe_old(const RunContext *context, Error *error)
{
    Control control = {0};

    if (postmaster_is_running(context->old.datadir))
        error_detail(error, "The old cluster is intact, and its server is running.");
    else if (!read_control(&context->old, &control))
        error_detail(error, "No file of the old cluster has been linked or moved by this run.");
    else if (control.shut_down || control.standby)
        error_detail(error, "The old cluster is intact and can be started.");
    else
        error_detail(error, "The old cluster is intact but for its unlogged tables: it was not "
                            "shut down cleanly, and loses their rows when it next starts.");
    control_free(&control);
}

static void advise_nothing(Error *error)
{
    error_hint(error, "Touch nothing in either data directory, and start no server, until you "
                      "know which cluster has the latest commits. If the upgrade has succeeded "
                      "before, there is nothing to repeat.");
}

static void describe_disabled(const char *culprit, Error *error)
{
    error_detail(error,
                 "%s has disabled the old cluster. Its files are shared with the upgraded one, or "
                 "were moved there; once that has run, the old one is corrupt.",
                 culprit);
}

/* pg_upgrade refuses these before it starts either server. */
static bool explain_mixed_options(const RunContext *context, Error *error)
{
    Major old = datadir_major(context->old.datadir);
    Major new = datadir_major(context->new.datadir);

    if (old == bindir_major(context->old.bindir) &&
        (new == 0 || (new >= old &&new == bindir_major(context->new.bindir))))
        return false;
    error_detail(error, "The versions of the programs and of the data directories do not fit.");
    error_hint(error, "Remove nothing. -b and -d are for the old cluster, -B and -D for the new: "
                      "see whether two of them are swapped.");
    return true;
}

void advice_explain_refusal(const RunContext *context, Error *error)
{
    if (context->old.datadir == NULL || context->new.datadir == NULL ||
        explain_mixed_options(context, error))
        return;
    if (is_disabled(context->old.datadir)) {
        describe_disabled("An earlier upgrade", error);
        advise_nothing(error);
    }
}

/* After a run in an earlier outage, either cluster may be production's. */
static void explain_earlier_run(const RunContext *context, const PriorState *prior, bool used,
                                Error *error)
{
    if (explain_mixed_options(context, error))
        return;
    if (used && !prior->new_absent && !prior->new_read)
        error_detail(error, "The new cluster in \"%s\" could not be read, and may have been used.",
                     context->new.datadir);
    else if (used)
        error_detail(error, "The new cluster in \"%s\" has been used, and may be the live one.",
                     context->new.datadir);
    if (is_disabled(context->old.datadir))
        describe_disabled(prior->old_disabled ? "An earlier upgrade" : "pg_upgrade", error);
    advise_nothing(error);
}

void advice_explain(const RunContext *context, const PriorState *prior, bool accepted, Error *error)
{
    Arena arena = {0};
    const char *logs = run_context_log_directory(context, &arena);
    const char *control = path_join(&arena, context->old.datadir, CONTROL_FILE);

    bool used = postmaster_has_served(context->new.datadir, context->started) ||
                (!prior->new_absent && !prior->new_pristine && !accepted);

    if (logs != NULL)
        error_detail(error, "The logs are in \"%s\".", logs);
    if (used || prior->old_disabled) {
        explain_earlier_run(context, prior, used, error);
    } else if (!is_disabled(context->old.datadir)) {
        describe_old(context, error);
        advise_retry(context, prior, error);
    } else if (context->transfer == TRANSFER_LINK) {
        error_detail(error, "The old cluster has all its data, but pg_upgrade has disabled it, "
                            "because the two clusters share files.");
        error_hint(error,
                   "Do not start the new cluster. To use the old one, rename \"%s.old\" to "
                   "\"%s\".",
                   control, control);
        advise_retry(context, prior, error);
    } else {
        error_detail(error,
                     "The old cluster is no longer usable: --swap had begun to move its files.");
        error_hint(error, "Remove nothing from either cluster. Restore the old one from a backup, "
                          "or fail over to a standby.");
    }
    arena_free(&arena);
}
