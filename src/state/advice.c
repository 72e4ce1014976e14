#include "state/advice.h"

#include <fnmatch.h>

#include "base/file.h"
#include "base/path.h"
#include "cluster/bindir.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "config/config_store.h"
#include "replication/replication_state.h"
#include "server/postmaster.h"

static const char *advise_on_old(const Situation *situation)
{
    if (situation->new_state == NEW_IS_READY && situation->old_has_run)
        return "The old server has run since the upgrade, so do not start the new one. "
               "\"pg_hoist rollback\" sets that aside for another attempt.";
    if (situation->new_state == NEW_IS_READY)
        return "Either start the new server, and never again the old one, or go back with "
               "\"pg_hoist rollback\".";
    if (situation->new_state == NEW_IS_UNFINISHED && situation->record.standby)
        return "Repeat \"pg_hoist standby\", or go back with \"pg_hoist rollback\".";
    if (situation_is_unstarted(situation))
        return "Do not start the new server. Run \"pg_hoist rollback\", which says how to go on.";
    if (situation->old_hindrance == HINDRANCE_UPGRADE_MODE)
        return "If no pg_upgrade is at work, run \"pg_hoist rollback\", which stops pg_upgrade's "
               "server and says how to start the old server.";
    if (situation->old_hindrance == HINDRANCE_STOPPING)
        return "Wait until the old server has shut down, and then start it again.";
    if (situation->old_hindrance == HINDRANCE_STARTING)
        return "Wait until the old server has started.";
    if (situation->old_state == OLD_IS_RUNNING)
        return "The old server may go on serving, or be upgraded.";
    return situation->record.step == RECORD_NONE
               ? "Start the old server, or upgrade it."
               : "Run \"pg_hoist rollback\", which says how to start the old server.";
}

static const char *advise(const Situation *situation, const char *live, bool busy)
{
    if (busy)
        return "A pg_hoist is working on these clusters. Wait for it to end. If it was killed, "
               "its servers stop within seconds.";
    if (text_is(live, "old"))
        return advise_on_old(situation);
    if (text_is(live, "new") && situation->new_hindrance == HINDRANCE_STOPPING)
        return "Wait until the new server has shut down, and then start it again. Do not start the "
               "old one.";
    if (text_is(live, "new"))
        return situation->new_running ? "Go on with the new server, and do not start the old one."
                                      : "Start the new server, and do not start the old one.";
    if (text_is(live, "neither"))
        return "Remove nothing from either cluster. Restore a backup, or fail over to a standby.";
    return "See that -d and -D are the upgrade's own. Touch nothing, and start no server, until "
           "you know which cluster has the latest commits.";
}

/* If the live cluster is not known, a server may be in service on some other directory. */
static bool is_out_of_service(const Situation *situation, const char *live)
{
    return !text_is(live, "unknown") &&
           (situation->old_state != OLD_IS_RUNNING || situation->old_hindrance != HINDRANCE_NONE) &&
           (!situation->new_running || situation->new_hindrance != HINDRANCE_NONE);
}

/* For a cutover that was cut off, and may still be carried on by hand. */
static const char *add_steps_left(Situation *situation, const char *live, const char *advice)
{
    const Record *record = &situation->record;
    const char *script = path_join(&situation->arena, situation->new->datadir, REPLICATION_SCRIPT);

    if (file_exists(script) && !situation->new_running && record->step == RECORD_UPGRADED)
        advice = arena_format(
            &situation->arena,
            "%s Before you start the new server, run the script \"%s\", or "
            "logical replication may skip changes and indexes may give wrong answers. Afterwards REINDEX any index that is invalid.",
            advice, script);
    if (record->concluded)
        return advice;
    if (record->slots != NULL && record->step == RECORD_UPGRADED && !situation->old_has_run &&
        (text_is(live, "new") || situation->new_state == NEW_IS_READY))
        advice = arena_format(&situation->arena,
                              "%s As soon as the new server runs, create those of these physical "
                              "slots that it lacks, with WAL reserved: %s.",
                              advice, record->slots);
    if (record->paused)
        advice = arena_format(&situation->arena,
                              "%s If the clients are still paused, run your resume command last.",
                              advice);
    return advice;
}

const char *advice_next_step(Situation *situation, bool busy)
{
    const char *live = situation_live(situation);
    const char *next = advise(situation, live, busy);

    if (!busy && text_is(live, "new") && !situation->new_running && situation->record.kept != NULL)
        return arena_format(
            &situation->arena,
            "If a kept standby has been promoted, start neither of these servers. Otherwise: %s",
            add_steps_left(situation, live, next));
    if (situation->old_is_standby && situation->record.step == RECORD_NONE && !busy &&
        text_is(live, "old"))
        next = arena_format(&situation->arena,
                            "-d names a standby%s. Its primary may have been upgraded, so run "
                            "\"pg_hoist status\" there first. If it has not been: %s",
                            is_out_of_service(situation, live) ? ", which is not in service" : "",
                            next);
    else if (is_out_of_service(situation, live))
        next = arena_format(&situation->arena, "No server is in service. %s", next);
    return busy ? next : add_steps_left(situation, live, next);
}

static bool lies_in(Arena *arena, const char *path, const char *directory)
{
    const char *resolved = path_resolve(arena, directory);

    return resolved != NULL &&
           text_starts_with(path_resolve(arena, path), arena_format(arena, "%s/", resolved));
}

static bool is_servers_own(const char *datadir, const char *name)
{
    static const char *const patterns[] = {
        "log",   "lost+found", "*.conf",     "conf.d",
        "*.crt", "*.key",      "pg_hoist.*", "pg_upgrade_output.d"};

    for (size_t i = 0; i < lengthof(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return datadir_is_servers_own(name) || config_store_has_made(datadir, name);
}

/* Whether emptying the new directory would remove more than a cluster and its configuration. */
static bool holds_other_files(const Cluster *old, const Cluster *new)
{
    Arena arena = {0};
    const char *tablespaces = path_join(&arena, old->datadir, "pg_tblspc");
    Args links = {0};
    Args names = {0};
    bool found = !file_list(new->datadir, &names) ||
                 lies_in(&arena, path_join(&arena, old->datadir, "base"), new->datadir) ||
                 lies_in(&arena, path_join(&arena, old->datadir, "pg_wal"), new->datadir);

    vec_each (name, &names)
        found |= !is_servers_own(new->datadir, *name);
    (void)!file_list(tablespaces, &links);
    vec_each (link, &links)
        found |= lies_in(&arena, path_join(&arena, tablespaces, *link), new->datadir);
    args_free(&links);
    args_free(&names);
    arena_free(&arena);
    return found;
}

static void list_new_tablespaces(const Cluster *old, const Cluster *new, Args *out)
{
    datadir_list_tablespaces(old->datadir, datadir_major(new->datadir), out);
}

void advice_note_attempt(Attempt *attempt, const Cluster *old, const Cluster *new)
{
    *attempt = (Attempt){.started = time(NULL) - 1,
                         .old = old,
                         .new = new,
                         .old_was_disabled = situation_of_old(old) == OLD_IS_DISABLED,
                         .new_was_unused = !file_exists_in(new->datadir, "PG_VERSION") ||
                                           situation_is_unused(new)};
    list_new_tablespaces(old, new, &attempt->earlier_tablespaces);
}

void advice_free_attempt(Attempt *attempt)
{
    args_free(&attempt->earlier_tablespaces);
}

static void list_blocking_directories(const Attempt *attempt, Error *error)
{
    const char *introduction = "Also remove these directories, which would block the next attempt:";
    Args directories = {0};

    list_new_tablespaces(attempt->old, attempt->new, &directories);
    vec_each (directory, &directories) {
        if (args_contain(&attempt->earlier_tablespaces, *directory))
            continue;
        if (introduction != NULL)
            error_hint(error, "%s", introduction);
        introduction = NULL;
        error_hint(error, "%s", *directory);
    }
    if (attempt->earlier_tablespaces.count > 0)
        error_hint(error,
                   "\"%s\" was there before this run, and belongs to another new cluster, which "
                   "may be the live one. Do not remove it until you know which cluster has the "
                   "latest commits.",
                   attempt->earlier_tablespaces.items[0]);
    args_free(&directories);
}

static void advise_retry(const Attempt *attempt, bool accepted, Error *error)
{
    const char *datadir = attempt->new->datadir;

    if (accepted)
        error_hint(error, "\"pg_hoist rollback\" for the same clusters sets this attempt "
                          "aside, and makes way for one with --initdb. Without it:");
    if (!file_exists_in(datadir, "PG_VERSION") || situation_is_unused(attempt->new))
        error_hint(error, "Fix the cause and try again. Nothing was restored into the new cluster, "
                          "so it needs no new initdb unless its settings were the cause.");
    else if (attempt->new_was_unused && !holds_other_files(attempt->old, attempt->new))
        error_hint(error,
                   "To try again, keep the logs and your configuration files, empty \"%s\" and any "
                   "directory of its WAL, and run initdb there again.",
                   datadir);
    else
        error_hint(error,
                   "Remove nothing from \"%s\", which held more than initdb's files before this "
                   "run. To try again, run initdb in another directory.",
                   datadir);
    list_blocking_directories(attempt, error);
}

static void describe_intact(const Cluster *old, OldState state, Error *error)
{
    Control control = {0};
    Error unreadable = {0};

    if (state == OLD_IS_RUNNING)
        error_detail(error, "The old cluster is intact, and its server is running.");
    else if (!control_read(&control, old->bindir, old->datadir, &unreadable))
        error_detail(error, "No file of the old cluster has been linked or moved by this run.");
    else if (control.shut_down || control.standby)
        error_detail(error, "The old cluster is intact and can be started.");
    else
        error_detail(error, "The old cluster is intact but for its unlogged tables: it was not "
                            "shut down cleanly, and loses their rows when it next starts.");
    error_clear(&unreadable);
    control_free(&control);
}

/* pg_upgrade refuses these before it starts either server. */
static bool explain_mixed_options(const Cluster *old, const Cluster *new, Error *error)
{
    Major from = datadir_major(old->datadir);
    Major to = datadir_major(new->datadir);

    if (from == bindir_major(old->bindir) &&
        (to == 0 || (to >= from && to == bindir_major(new->bindir))))
        return false;
    error_detail(error, "The versions of the programs and of the data directories do not fit.");
    error_hint(error, "Remove nothing. -b and -d are for the old cluster, -B and -D for the new: "
                      "see whether two of them are swapped.");
    return true;
}

/* After an earlier upgrade, either cluster may be production's.  "culprit" may be NULL. */
static void advise_caution(const char *culprit, Error *error)
{
    if (culprit != NULL)
        error_detail(error,
                     "%s has disabled the old cluster. Its files are shared with the upgraded one, "
                     "or were moved there; once that has run, the old one is corrupt.",
                     culprit);
    error_hint(error, "Touch nothing in either data directory, and start no server, until you "
                      "know which cluster has the latest commits. If the upgrade has succeeded "
                      "before, there is nothing to repeat.");
}

void advice_after_refusal(const Cluster *old, const Cluster *new, Error *error)
{
    if (!explain_mixed_options(old, new, error) && situation_of_old(old) == OLD_IS_DISABLED)
        advise_caution("An earlier upgrade", error);
}

void advice_after_failure(const Attempt *attempt, const Record *record, Error *error)
{
    const Cluster *new = attempt->new;
    OldState old_state = situation_of_old(attempt->old);

    /* A cluster that has passed pg_upgrade's checks had no table. */
    bool accepted = record->step >= RECORD_ACCEPTED;
    bool used = postmaster_has_served(new->datadir, attempt->started) ||
                (!attempt->new_was_unused && !accepted);

    if (used || attempt->old_was_disabled) {
        if (explain_mixed_options(attempt->old, new, error))
            return;
        if (used)
            error_detail(
                error,
                "The new cluster in \"%s\" has been used or cannot be read, and may be the live one.",
                new->datadir);
        advise_caution(old_state != OLD_IS_DISABLED ? NULL
                       : attempt->old_was_disabled  ? "An earlier upgrade"
                                                    : "pg_upgrade",
                       error);
    } else if (old_state != OLD_IS_DISABLED) {
        describe_intact(attempt->old, old_state, error);
        advise_retry(attempt, accepted, error);
    } else if (record->transfer == TRANSFER_LINK) {
        error_detail(error, "The old cluster has all its data, but pg_upgrade has disabled it, "
                            "because the two clusters share files.");
        error_hint(error, "Do not start the new cluster. To use the old one, %s",
                   accepted ? "run \"pg_hoist rollback\" for the same clusters. That also "
                              "makes way for another attempt with --initdb."
                            : "move the new data directory and its directories in the tablespaces "
                              "away. Only then rename the old " CONTROL_FILE_DISABLED
                              " to " CONTROL_FILE ".");
    } else {
        error_detail(error,
                     "The old cluster is no longer usable: --swap had begun to move its files.");
        error_hint(error, "Remove nothing from either cluster. Restore the old one from a backup, "
                          "or fail over to a standby.");
    }
}

void advice_after_mismatch(const Cluster *old, const Cluster *new, const char *initdb, Error *error)
{
    if (holds_other_files(old, new))
        error_hint(error,
                   "Remove nothing from \"%s\", which holds more than initdb's files. "
                   "Name another directory with -D, and use --initdb.",
                   new->datadir);
    else
        error_hint(error, "Keep your configuration files, empty \"%s\", and then %s%s",
                   new->datadir, initdb ? "either use --initdb or run:\n" : "use --initdb.",
                   initdb ? initdb : "");
}

void advice_after_going_back(const Situation *situation, bool own_configuration,
                             const Error *trouble, Error *error)
{
    if (trouble == NULL) {
        error_hint(error,
                   "The old server is in service again, with every commit. Fix the cause, and %s",
                   own_configuration && situation_is_unstarted(situation)
                       ? "prepare the new cluster again as you did before: your configuration "
                         "has been set aside with it. Only then repeat the command."
                       : "run the same command again.");
        return;
    }
    buf_free(&error->hint);
    error_detail(error, "No server is in service, and the resume command has not been run: %s",
                 trouble->message.data);
    if (trouble->detail.length > 0)
        error_detail(error, "%s", trouble->detail.data);
    error_hint(error, "\"pg_hoist status\" for the same clusters says which server to start.");
}
