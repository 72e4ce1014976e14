#include "state/situation.h"

#include <time.h>

#include "base/file.h"
#include "base/path.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "server/postmaster.h"

OldState situation_of_old(const Cluster *old)
{
    const char *datadir = old->datadir;

    if (postmaster_is_running(datadir))
        return OLD_IS_RUNNING;
    if (file_exists_in(datadir, CONTROL_FILE))
        return OLD_IS_STOPPED;
    return file_exists_in(datadir, CONTROL_FILE_DISABLED) ? OLD_IS_DISABLED : OLD_IS_ABSENT;
}

static Hindrance read_hindrance(const char *datadir)
{
    if (postmaster_is_running(datadir) && !postmaster_has_served(datadir, time(NULL)))
        return HINDRANCE_UPGRADE_MODE;
    if (postmaster_is_stopping(datadir))
        return HINDRANCE_STOPPING;
    return postmaster_is_starting(datadir) ? HINDRANCE_STARTING : HINDRANCE_NONE;
}

/* pg_upgrade may have renamed the control file of a server that a supervisor had just started. */
static const char *control_in(Situation *situation, const char *datadir)
{
    return record_control(&situation->arena, datadir,
                          file_exists_in(datadir, CONTROL_FILE) ? CONTROL_FILE
                                                                : CONTROL_FILE_DISABLED);
}

static bool is_pristine(const Cluster *cluster, bool may_have_crashed)
{
    Control control = {0};
    Error unreadable = {0};
    bool readable = control_read(&control, cluster->bindir, cluster->datadir, &unreadable);

    control.shut_down |= may_have_crashed;

    bool pristine = readable && control_is_pristine(&control);

    error_clear(&unreadable);
    control_free(&control);
    return pristine;
}

bool situation_is_unused(const Cluster *new)
{
    return is_pristine(new, false);
}

static NewState in_doubt(Situation *situation, const char *doubt)
{
    situation->doubt = doubt;
    return NEW_IS_UNKNOWN;
}

/*
 * A server updates its control file before it does anything else, so one that is as the upgrade
 * left it is the proof.  While pg_upgrade is at work that file keeps changing; then the proof is
 * that the last start was pg_upgrade's own, in this very run.
 */
static NewState judge_recorded(Situation *situation)
{
    const Record *record = &situation->record;
    const char *datadir = situation->new->datadir;
    const char *control = record_control(&situation->arena, datadir, CONTROL_FILE);

    if (control == NULL && file_exists_in(datadir, CONTROL_FILE_ABANDONED))
        return NEW_IS_ABANDONED;

    /* A later upgrade of the new cluster has disabled it in turn. */
    if (file_exists_in(datadir, CONTROL_FILE_DISABLED))
        return NEW_HAS_RUN;
    if (control == NULL && (record->standby || file_exists_in(datadir, CONTROL_FILE_UNFINISHED)))
        return NEW_IS_UNFINISHED;
    if (situation->new_running)
        return NEW_HAS_RUN;
    if (record->step == RECORD_UPGRADED)
        return control && text_is(control, record->new_control) ? NEW_IS_READY : NEW_HAS_RUN;
    if (record->step == RECORD_BEGUN && is_pristine(situation->new, false))
        return NEW_IS_UNUSED;

    /* A power cut may leave the file empty.  Before the transfer nothing depends on it. */
    if (record_has_last_start(record, datadir) ||
        (record->step < RECORD_RESTORED &&
         file_size(path_join(&situation->arena, datadir, "postmaster.opts")) == 0))
        return NEW_IS_UNFINISHED;
    return in_doubt(situation, "The upgrade did not finish, and the new server's last start was "
                               "not pg_upgrade's own.");
}

/* Whether the control file there has all that the record knows of the old cluster's. */
static bool is_as_recorded(Situation *situation, const char *datadir)
{
    const Record *record = &situation->record;
    const char *control = control_in(situation, datadir);

    return record->old_control ? text_is(control, record->old_control)
                               : record_is_of_system(record, control);
}

/*
 * Why -d may not be the recorded old cluster, or NULL.  Its standbys and its backups have its
 * system identifier too.  The real one may have been moved or may have run, but if both, nothing
 * tells it from those.
 */
static const char *doubt_old(Situation *situation)
{
    const Record *record = &situation->record;
    const char *given = situation->old->datadir;
    const char *recorded = record->old_datadir;

    if (situation->old_state == OLD_IS_ABSENT)
        return NULL;
    if (!record_is_of_system(record, control_in(situation, given)))
        return "The new cluster was upgraded from another cluster than the one in -d.";

    bool unchanged = is_as_recorded(situation, given);
    if (recorded != NULL && !file_is_same(recorded, given) &&
        (!unchanged || is_as_recorded(situation, recorded)))
        return arena_format(&situation->arena,
                            "The new cluster was upgraded from \"%s\", and -d names another "
                            "directory.",
                            recorded);
    if (!unchanged && !record->standby && datadir_recovery_file(given) != NULL)
        return "The new cluster was upgraded from a primary, and -d names a standby or a backup.";
    if (record->transfer == TRANSFER_SWAP && record->step == RECORD_UPGRADED &&
        !file_exists_in(given, CONTROL_FILE_DISABLED))
        return "--swap has moved the old cluster's files, so what is in -d is a copy or is "
               "incomplete.";
    return NULL;
}

static NewState read_new(Situation *situation)
{
    const char *datadir = situation->new->datadir;
    Record *record = &situation->record;
    Arena *arena = &situation->arena;
    Error unreadable = {0};

    if (!record_read(record, datadir, arena, &unreadable)) {
        situation->doubt = arena_format(arena, "The %s.", unreadable.message.data);
        situation->record_unreadable = true;
        error_clear(&unreadable);
        return NEW_IS_UNKNOWN;
    }
    if (record->step == RECORD_NONE && !file_exists_in(datadir, "PG_VERSION"))
        return situation->old_state == OLD_IS_STOPPED &&
                       postmaster_was_upgrading(situation->old->datadir)
                   ? in_doubt(
                         situation,
                         "pg_upgrade was the last to start the old server, so there may be an "
                         "upgraded cluster elsewhere, or on a file system that is not mounted.")
                   : NEW_IS_ABSENT;

    /* A power cut may have come during the checks, which have no record. */
    if (record->step == RECORD_NONE)
        return !situation->new_running &&
                       is_pristine(situation->new, postmaster_was_upgrading(datadir))
                   ? NEW_IS_UNUSED
                   : in_doubt(situation, "The new cluster has been used, and has no record of an "
                                         "upgrade by pg_hoist.");

    const char *doubt = doubt_old(situation);
    if (doubt != NULL) {
        /* The standbys and the clients of another cluster must not get into the advice. */
        record->kept = record->slots = NULL;
        record->paused = false;
        situation->old_is_wrong = true;
        return in_doubt(situation, doubt);
    }
    if (!text_is(record->new_datadir, path_resolve(arena, datadir)))
        return in_doubt(situation,
                        arena_format(arena, "The new cluster was moved or copied from \"%s\".",
                                     record->new_datadir));
    return judge_recorded(situation);
}

void situation_read(Situation *situation, const Cluster *old, const Cluster *new)
{
    *situation = (Situation){.old = old, .new = new, .old_state = situation_of_old(old)};
    situation->old_is_standby = file_exists_in(old->datadir, "standby.signal") ||
                                file_exists_in(old->datadir, "recovery.conf");

    /* A server in upgrade mode is only what a killed run has left behind. */
    situation->new_running =
        postmaster_is_running(new->datadir) && postmaster_has_served(new->datadir, time(NULL));
    if (situation->old_state == OLD_IS_RUNNING)
        situation->old_hindrance = read_hindrance(old->datadir);
    if (situation->new_running)
        situation->new_hindrance = read_hindrance(new->datadir);
    situation->new_state = read_new(situation);
    situation->old_has_run = situation->record.old_control != NULL &&
                             situation->old_state != OLD_IS_ABSENT &&
                             !is_as_recorded(situation, old->datadir);
}

bool situation_is_unstarted(const Situation *situation)
{
    return situation->new_state >= NEW_IS_UNFINISHED && situation->new_state <= NEW_IS_ABANDONED;
}

static bool is_swapped(const Situation *situation)
{
    return situation->record.transfer == TRANSFER_SWAP && situation->old_state == OLD_IS_DISABLED;
}

/* Another upgrade of the same old cluster has started it, and so changed its control file. */
static bool has_disabled_old(const Situation *situation)
{
    const Record *record = &situation->record;

    return record->step >= RECORD_RESTORED && !situation->old_has_run &&
           (record->transfer == TRANSFER_LINK || record->transfer == TRANSFER_SWAP);
}

const char *situation_live(const Situation *situation)
{
    bool old_usable = situation->old_state <= OLD_IS_STOPPED;

    if (situation->new_state == NEW_IS_UNKNOWN)
        return situation->new_running && !old_usable ? "new" : "unknown";
    if (situation->new_state == NEW_HAS_RUN)
        return situation->old_has_run || situation->record.step < RECORD_RESTORED ? "unknown"
                                                                                  : "new";
    if (old_usable)
        return "old";
    if (situation->new_state == NEW_IS_READY && situation->old_state == OLD_IS_ABSENT)
        return "new";
    if (!situation_is_unstarted(situation) || !has_disabled_old(situation))
        return "unknown";
    if (!is_swapped(situation))
        return "old";
    return situation->new_state == NEW_IS_READY ? "new" : "neither";
}

const char *situation_obstacle(Situation *situation)
{
    if (situation->new_state == NEW_IS_UNKNOWN)
        return situation->doubt;
    if (situation->new_state == NEW_HAS_RUN)
        return situation->record.transfer < TRANSFER_LINK
                   ? "The new cluster has run, and may have commits that the old one lacks."
                   : "The new cluster has run, and has changed the files that the old one had.";
    if (situation->old_state == OLD_IS_ABSENT)
        return arena_format(&situation->arena, "There is no old cluster in \"%s\" to go back to.",
                            situation->old->datadir);
    if (is_swapped(situation) && has_disabled_old(situation))
        return "--swap has moved the old cluster's files.";
    if (situation->old_state == OLD_IS_DISABLED &&
        !(situation_is_unstarted(situation) && has_disabled_old(situation)))
        return "The old cluster was disabled by an upgrade into another directory than -D.";
    return NULL;
}

void situation_free(Situation *situation)
{
    arena_free(&situation->arena);
}
