#include "state/rollback.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "base/quote.h"
#include "cluster/bindir.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "server/postmaster.h"
#include "switch/assembly.h"

/* What the guardian of a killed run may take to stop the servers. */
#define LOCK_SECONDS 20.0

/* pg_upgrade's own starts have replaced the options that "pg_ctl restart" would use. */
static void restore_old_start(Situation *situation)
{
    const char *path = path_join(&situation->arena, situation->old->datadir, "postmaster.opts");
    Error harmless = {0};

    if (situation->old_state == OLD_IS_RUNNING || situation->old_has_run ||
        situation->record.step == RECORD_NONE || !postmaster_was_upgrading(situation->old->datadir))
        return;
    if (situation->record.old_start != NULL)
        (void)!file_replace_durably(path, span_of(situation->record.old_start), 0600, &harmless);
    else if (unlink(path) == 0)
        (void)!file_sync(situation->old->datadir, &harmless);
    error_clear(&harmless);
}

/* The cluster that it would delete is the live one again. */
static bool remove_script(const Situation *situation, Error *error)
{
    const char *script = situation->record.script;
    const char *name = path_name(situation->old->datadir);
    Buf text = {0};

    /* Another upgrade from the same working directory may have replaced it. */
    bool ours = script != NULL && !situation->record.standby &&
                situation->record.step >= RECORD_RESTORED && file_read(script, &text) &&
                memmem(text.data, text.length, name, strlen(name));
    buf_free(&text);
    if (!ours)
        return true;
    if (unlink(script) != 0) {
        error_file(error, "remove file", script);
        return error_hint(error, "Remove it by hand: it would delete the cluster that is live.");
    }
    log_line("removed \"%s\", which would have deleted the old cluster", script);
    return true;
}

/* The new cluster is disabled first, so that at no moment both can be started on shared files. */
bool rollback_switch_control_files(Situation *situation, Error *error)
{
    const char *old = situation->old->datadir;
    const char *new = situation->new->datadir;

    return (!situation_is_unstarted(situation) || !file_exists_in(new, CONTROL_FILE) ||
            file_rename_durably_in(new, CONTROL_FILE, CONTROL_FILE_ABANDONED, error)) &&
           (file_exists_in(old, CONTROL_FILE) ||
            file_rename_durably_in(old, CONTROL_FILE_DISABLED, CONTROL_FILE, error));
}

bool rollback_enable_old(Situation *situation, Error *error)
{
    const char *old = situation->old->datadir;
    const char *new = situation->new->datadir;
    const char *obstacle = situation_obstacle(situation);

    if (obstacle != NULL) {
        error_set(error, "there is no safe way back");
        return error_detail(error, "%s", obstacle);
    }
    if (!postmaster_stop_both(old, new, true, 0))
        return error_set(error, "a server of this upgrade is still shutting down");
    if (!postmaster_is_running(old) && situation->old_state == OLD_IS_RUNNING)
        situation->old_state = OLD_IS_STOPPED;
    if (!rollback_switch_control_files(situation, error))
        return false;
    if (situation->old_state == OLD_IS_DISABLED)
        situation->old_state = OLD_IS_STOPPED;
    restore_old_start(situation);
    return true;
}

/* The name begins differently, so that no tool takes it for a cluster's part of a tablespace. */
static bool move_aside(Arena *arena, const char *directory, bool keep_place, Error *error)
{
    const char *parent = path_directory(arena, directory);
    const char *aside = NULL;
    unsigned mode = file_mode(directory);

    for (int number = 1; aside == NULL || file_exists(aside); number++)
        aside = arena_format(arena, "%s/abandoned.%d.%s", parent, number, path_name(directory));
    if (!file_rename_durably(directory, aside, error))
        return error_hint(error,
                          "Before another attempt, move \"%s\" or its contents away. That "
                          "cluster has never run, and is disabled.",
                          directory);
    log_line("moved \"%s\" to \"%s\"", directory, aside);
    return !keep_place || mkdir(directory, mode) == 0 ||
           error_file(error, "create directory", directory);
}

static bool set_tablespaces_aside(Arena *arena, const char *datadir, Major major, Error *error)
{
    Args own = {0};
    Args left = {0};
    Error warning = {0};
    bool ok = true;

    datadir_list_own_tablespaces(datadir, major, &own);
    vec_each (directory, &own)
        ok = ok && move_aside(arena, *directory, false, error);
    if (ok)
        datadir_list_tablespaces(datadir, major, &left);
    if (left.count > 0) {
        error_set(&warning, "some tablespace directories are left in the way of another attempt");
        error_detail(&warning, "Their times of creation are unknown, or do not show that this "
                               "upgrade made them:");
        vec_each (directory, &left)
            error_detail(&warning, "%s", *directory);
        error_hint(&warning,
                   "Find out whether another cluster of PostgreSQL %s uses them. Only if none "
                   "does, rename them before another attempt.",
                   major_name(major).text);
        log_error(&warning, "warning");
    }
    error_clear(&warning);
    args_free(&own);
    args_free(&left);
    return ok;
}

/* The data directory goes last, since a repeated command needs the record in it. */
bool rollback_set_aside(Situation *situation, Error *error)
{
    Arena *arena = &situation->arena;
    const char *old = situation->old->datadir;
    const char *datadir = situation->record.new_datadir;
    const char *kit = situation->record.kit_file;
    Major major = bindir_major(situation->new->bindir);
    Args segments = {0};
    bool ok = true;

    if (!situation_is_unstarted(situation))
        return true;
    ok = remove_script(situation, error);

    /* A standby that took it would follow no primary. */
    if (ok && situation->record.step >= RECORD_RESTORED && kit != NULL && file_size(kit) > 0) {
        log_line(
            "the standby kit of this attempt is no longer valid, and neither is any copy of it");
        ok = move_aside(arena, kit, false, error);
    }
    if (situation->record.step >= RECORD_ACCEPTED && major > datadir_major(old))
        ok = ok && set_tablespaces_aside(arena, datadir, major, error);

    const char *wal = path_resolve(arena, path_join(arena, datadir, "pg_wal"));
    if (wal != NULL && path_below(wal, datadir) == NULL && file_list(wal, &segments) &&
        segments.count > 0)
        ok = ok && move_aside(arena, wal, true, error);

    /* A symbolic link to it must not be left dangling. */
    ok = ok && move_aside(arena, datadir, !text_is(datadir, situation->new->datadir), error);
    args_free(&segments);
    return ok;
}

static void tell_next_step(Situation *situation, const Debian *debian)
{
    const Cluster *old = situation->old;
    Buf command = {0};

    if (debian != NULL) {
        buf_format(&command, "pg_ctlcluster %s %s start", debian->old.version, debian->name);
    } else {
        quote_shell(&command, path_join(&situation->arena, old->bindir, "pg_ctl"));
        buf_format(&command, " %s -D ", situation->record.old_start ? "restart" : "start");
        quote_shell(&command, old->directory);
        buf_add_text(&command, " -l LOGFILE");
    }
    if (situation_is_unstarted(situation) && debian != NULL)
        log_line("the new cluster has never run; remove what was moved when you no longer need its "
                 "logs, and either repeat the upgrade or run: pg_dropcluster %s %s",
                 debian->new.version, debian->name);
    else if (situation_is_unstarted(situation))
        log_line("the new cluster has never run; remove it when you need neither its logs nor its "
                 "configuration, and use %s for another attempt",
                 situation->record.standby ? "\"pg_hoist standby\""
                                           : "--initdb or \"pg_hoist cutover\"");
    else
        log_line("there was nothing to set aside");
    if (situation->old_hindrance == HINDRANCE_STOPPING)
        log_line("the old server is shutting down; once it has, start it in your usual way, or "
                 "with: %s",
                 command.data);
    else if (situation->old_state == OLD_IS_RUNNING)
        log_line("the old server is running");
    else
        log_line("next: start the old server in your usual way, or with: %s", command.data);
    if (situation->old_is_standby && !situation->record.standby)
        log_line("-d names a standby, and this command has done nothing to its primary; run "
                 "\"pg_hoist status\" there");
    if (situation->record.paused)
        log_line("then, if the clients are still paused, run your resume command");
    buf_free(&command);
}

int rollback_run(const Cluster *old, const Cluster *new, Debian *debian, Error *error)
{
    Situation situation = {0};
    int lock = -1;
    bool ok = datadir_lock(old->datadir, LOCK_SECONDS, &lock, error);

    if (ok) {
        situation_read(&situation, old, new);
        ok = rollback_enable_old(&situation, error) ||
             error_hint(error, "\"pg_hoist status\" with the same options says what may be done.");
    }
    if (ok) {
        assembly_remove(old->datadir, new->datadir);
        ok = ((debian == NULL || debian_hand_back(debian, error)) &&
              rollback_set_aside(&situation, error)) ||
             error_detail(error, "The old cluster can be started all the same.");
    }
    if (ok)
        tell_next_step(&situation, debian);
    if (lock >= 0)
        close(lock);
    situation_free(&situation);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
