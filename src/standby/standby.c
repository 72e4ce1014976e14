#include "standby/standby.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "base/signals.h"
#include "base/tree.h"
#include "cluster/bindir.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "cluster/sync.h"
#include "report/report_file.h"
#include "report/summary.h"
#include "server/postmaster.h"
#include "standby/standby_config.h"
#include "standby/standby_proof.h"
#include "standby/standby_server.h"
#include "standby/standby_slots.h"
#include "standby/takeover.h"
#include "state/rollback.h"
#include "state/workspace.h"

/* What the guardian of a killed run may take to end. */
#define LOCK_SECONDS 5.0

typedef struct Standby {
    StandbySpec spec; /* with the kit's superuser, unless -U has named one */
    const char *old;
    const char *new;
    const char *private_directory;
    KitReader kit;
    Takeover takeover;
    Service service;
    Record record;
    bool serving; /* the old server runs, and is to be stopped by this command */
    bool stopped; /* it has been told to stop */
    bool made_directory;
    bool done_before;
    Report report;
    Error error;
    Arena arena;
} Standby;

static bool empty_directory(Arena *arena, const char *directory, const char *but)
{
    Args names = {0};
    bool ok = file_list(directory, &names);

    vec_each (name, &names)
        ok = ok && (text_is(*name, but) || tree_remove(path_join(arena, directory, *name)));
    args_free(&names);
    return ok;
}

/*
 * Removes this command's own work, which has never had a control file: the kit's files, and links
 * to the standby's.  The record goes last, since it is the proof of that.
 */
static bool remove_unfinished(Standby *standby, RecordStep step, Error *error)
{
    Arena *arena = &standby->arena;
    const char *wal = path_resolve(arena, path_join(arena, standby->new, "pg_wal"));
    Major major = bindir_major(standby->spec.new.bindir);
    Args tablespaces = {0};
    bool ok = wal == NULL || empty_directory(arena, wal, NULL);

    if (step >= RECORD_ACCEPTED && major > datadir_major(standby->old))
        datadir_list_own_tablespaces(standby->new, major, &tablespaces);
    vec_each (tablespace, &tablespaces)
        ok = ok && tree_remove(*tablespace);
    args_free(&tablespaces);
    return (ok && empty_directory(arena, standby->new, RECORD_FILE) &&
            empty_directory(arena, standby->new, NULL)) ||
           error_file(error, "empty directory", standby->new);
}

/* A kit that is gone, or cannot be read, is no reason to doubt what has been done. */
static bool is_same_kit(Standby *standby, const Record *record)
{
    Error unreadable = {0};
    bool same = !kit_reader_open(&standby->kit, standby->spec.kit, &unreadable) ||
                text_is(record->kit, standby->kit.manifest.identity);

    error_clear(&unreadable);
    if (same)
        return true;
    error_set(&standby->error, "\"%s\" was made from the kit of another upgrade", standby->new);
    return error_hint(&standby->error,
                      "\"pg_hoist status\" for the same clusters says whether there is a "
                      "way back. If not, rebuild the standby with pg_basebackup.");
}

static bool look_at_earlier_run(Standby *standby)
{
    Situation situation;

    situation_read(&situation, &standby->spec.old, &standby->spec.new);

    bool own = situation.record.standby;
    bool ok = true;
    standby->done_before =
        own && (situation.new_state == NEW_IS_READY || situation.new_state == NEW_HAS_RUN);
    if (standby->done_before)
        ok = is_same_kit(standby, &situation.record);
    else if (own && situation.new_state == NEW_IS_UNFINISHED)
        ok = rollback_enable_old(&situation, &standby->error) &&
             remove_unfinished(standby, situation.record.step, &standby->error);
    else if (situation.old_state == OLD_IS_DISABLED) {
        error_set(&standby->error, "the cluster in \"%s\" has been disabled by an earlier upgrade",
                  standby->old);
        ok = error_hint(&standby->error,
                        "\"pg_hoist status\", with that upgrade's -D, says what may be done.");
    }
    situation_free(&situation);
    return ok;
}

/* A run that was killed while it wrote its first record has left the beginning of that. */
static bool is_empty(const char *directory, Error *error)
{
    Args names = {0};
    bool empty = !file_list(directory, &names) || names.count == 0 ||
                 (names.count == 1 && text_starts_with(names.items[0], RECORD_FILE "."));

    args_free(&names);
    if (empty)
        return true;
    error_set(error, "directory \"%s\" exists and is not empty", directory);
    return error_hint(error, "Name a new or empty one.");
}

static bool has_free_places(Standby *standby)
{
    Major major = bindir_major(standby->spec.new.bindir);
    Args tablespaces = {0};

    datadir_list_tablespaces(standby->old, major, &tablespaces);
    if (tablespaces.count > 0) {
        error_set(&standby->error, "directory \"%s\" exists already", tablespaces.items[0]);
        error_hint(&standby->error,
                   "It belongs to another cluster of that version, which may be in use. "
                   "Do not remove it until you know which.");
    }
    args_free(&tablespaces);
    return !error_is_set(&standby->error) && is_empty(standby->new, &standby->error) &&
           (standby->spec.waldir == NULL || is_empty(standby->spec.waldir, &standby->error));
}

static void take_superuser(Standby *standby)
{
    StandbySpec *spec = &standby->spec;

    if (spec->old.endpoint.user == NULL)
        spec->old.endpoint.user = standby->kit.manifest.superuser;
    standby->service.endpoint.user = spec->old.endpoint.user;
}

static bool examine_server(Standby *standby)
{
    const StandbySpec *spec = &standby->spec;
    Error *error = &standby->error;

    take_superuser(standby);
    if (!postmaster_is_running(standby->old))
        return service_check_commands(&standby->service, error) &&
               (standby->kit.manifest.old_checkpoint == NULL ||
                standby_proof_of_files(&spec->old, &standby->kit.manifest, error));
    standby->serving = spec->restart;
    return spec->restart ? standby_server_open(&standby->service,
                                               standby->kit.manifest.old_checkpoint == NULL, error)
                         : standby_proof_refuse_running(&spec->old, error);
}

static bool prove(Standby *standby)
{
    const StandbySpec *spec = &standby->spec;
    const KitManifest *manifest = &standby->kit.manifest;
    Error *error = &standby->error;

    return kit_reader_open(&standby->kit, spec->kit, error) &&
           standby_proof_of_cluster(&spec->old, manifest, error) && examine_server(standby) &&
           standby_proof_of_version(&spec->new, manifest, error) && has_free_places(standby) &&
           (spec->debian == NULL || debian_register(spec->debian, error));
}

static bool record(Standby *standby, RecordStep step)
{
    return record_write(&standby->record, step, standby->old, standby->new, &standby->arena,
                        &standby->error);
}

static bool make_directories(Standby *standby)
{
    const char *waldir = standby->spec.waldir;
    const char *wal = path_join(&standby->arena, standby->new, "pg_wal");
    unsigned mode = file_mode(standby->old) & 0750;
    Error *error = &standby->error;

    umask(~mode & 0777);
    standby->made_directory = !file_exists(standby->new);
    record_prepare(&standby->record, standby->old, standby->spec.transfer, &standby->arena);
    standby->record.standby = true;
    standby->record.kit = standby->kit.manifest.identity;
    return file_make_directories(standby->new, mode, error) &&
           (chmod(standby->new, mode) == 0 ||
            error_file(error, "change the mode of", standby->new)) &&
           record(standby, RECORD_ACCEPTED) &&
           (waldir == NULL ||
            (file_make_directories(waldir, mode, error) &&
             (symlink(waldir, wal) == 0 || error_file(error, "create symbolic link", wal))));
}

static bool can_link(Standby *standby)
{
    struct stat old;
    struct stat new;

    if (standby->spec.transfer != TRANSFER_LINK ||
        stat(path_join(&standby->arena, standby->old, "base"), &old) != 0 ||
        stat(standby->new, &new) != 0 || old.st_dev == new.st_dev)
        return true;
    error_set(&standby->error, "could not link the standby's files into \"%s\"", standby->new);
    return error_hint(&standby->error, "Put -D on the standby's own file system, or use --copy.");
}

/* The first part has all that these need. */
static bool begin(Standby *standby)
{
    const StandbySpec *spec = &standby->spec;
    Error *error = &standby->error;

    return make_directories(standby) && can_link(standby) &&
           kit_reader_extract(&standby->kit, standby->new, standby->old, error) &&
           standby_proof_of_build(&spec->new, standby->private_directory, error) &&
           standby_config_copy(&spec->old, &spec->new, spec->restart, standby->private_directory,
                               &standby->report, error) &&
           (!standby->serving || standby_server_note_options(&standby->service, error));
}

/* Whatever is done here is not left for the time in which the standby is down. */
static bool read_other_parts(Standby *standby)
{
    const StandbySpec *spec = &standby->spec;
    Error *error = &standby->error;
    bool ok = true;

    while (ok && standby->kit.manifest.old_checkpoint == NULL)
        ok = (!standby->serving ||
              ((spec->transfer != TRANSFER_LINK || takeover_update(&standby->takeover, error)) &&
               standby_server_flush(&standby->service, error) &&
               sync_whole_cluster(spec->new.bindir, standby->new, error))) &&
             kit_reader_next(&standby->kit, error) &&
             kit_reader_extract(&standby->kit, standby->new, standby->old, error);
    return ok;
}

/* From here on, each step leads to a running server. */
static bool stop_old_server(Standby *standby)
{
    Service *service = &standby->service;

    if (!standby_server_await_replay(service, standby->kit.manifest.old_checkpoint,
                                     &standby->error))
        return false;
    signals_ignore();
    standby->stopped = true;
    return service_stop(service, (CaptureTick){0}, &standby->error);
}

static bool build(Standby *standby)
{
    const StandbySpec *spec = &standby->spec;
    const KitManifest *manifest = &standby->kit.manifest;
    Error *error = &standby->error;

    return read_other_parts(standby) && (!standby->serving || stop_old_server(standby)) &&
           standby_proof_of_files(&spec->old, manifest, error) &&
           takeover_update(&standby->takeover, error) &&
           sync_whole_cluster(spec->new.bindir, standby->new, error) &&

           /* Somebody may have started it meanwhile. */
           standby_proof_of_files(&spec->old, manifest, error);
}

/* The two share their files, so the old one is disabled before the new one can be started. */
static bool hand_over(Standby *standby)
{
    return (record(standby, RECORD_RESTORED) &&
            (standby->spec.transfer != TRANSFER_LINK ||
             file_rename_durably_in(standby->old, CONTROL_FILE, CONTROL_FILE_DISABLED,
                                    &standby->error)) &&
            record(standby, RECORD_UPGRADED) &&
            file_rename_durably_in(standby->new, CONTROL_FILE_UNFINISHED, CONTROL_FILE,
                                   &standby->error)) ||
           error_hint(&standby->error, "Fix the cause, and run this command again.");
}

static void leave_unchanged(Standby *standby)
{
    Error trouble = {0};

    if (standby->stopped && !postmaster_is_running(standby->old) &&
        !service_start(&standby->service, &standby->spec.old, &trouble))
        error_detail(&standby->error, "The old server could not be started again: %s",
                     buf_text(&trouble.message));
    error_clear(&trouble);
    if (standby->record.step != RECORD_NONE &&
        !remove_unfinished(standby, standby->record.step, &trouble))
        log_error(&trouble, "warning");
    if (standby->made_directory)
        rmdir(standby->new);
    if (error_is_set(&standby->error))
        error_detail(&standby->error, "The standby is unchanged%s.",
                     standby->serving && postmaster_is_running(standby->old) ? ", and running"
                                                                             : "");
    error_clear(&trouble);
}

static bool start_new_server(Standby *standby)
{
    Service *service = &standby->service;
    const Cluster *new = &standby->spec.new;
    Error *error = &standby->error;

    take_superuser(standby);
    if (!(postmaster_is_running(standby->new) ? service_await(service, new, error)
                                              : service_start(service, new, error))) {
        error_prefix(error, "the standby is upgraded, but its server could not be started: ");
        return error_hint(error, "Fix the cause, and run this command again.");
    }

    bool ok = standby_server_await_streaming(service, error);
    service_conclude(service);
    if (ok)
        log_line("the standby is upgraded, and streams from the new primary");
    return ok;
}

static void tell_next_steps(Standby *standby)
{
    Arena *arena = &standby->arena;
    const char *old_wal = path_resolve(arena, datadir_of_wal(arena, standby->old));

    summary_print_findings(&standby->report);
    if (standby->spec.waldir == NULL && old_wal &&
        !path_below(old_wal, path_resolve(arena, standby->old)))
        log_line(
            "warning: the new cluster has pg_wal in its data directory, and the old one in \"%s\"",
            old_wal);
    if (!standby->spec.restart)
        log_line("next: start the new version's server in \"%s\"", standby->spec.new.directory);
    standby_slots_advise(standby->old);
    if (!standby->spec.restart)
        log_line("%s", standby->spec.transfer == TRANSFER_LINK
                           ? "once that has been started, the old standby is gone: they share files"
                           : "the old standby is unchanged");
}

static void upgrade_standby(Standby *standby)
{
    const StandbySpec *spec = &standby->spec;

    if (!look_at_earlier_run(standby))
        return;
    if (standby->done_before) {
        log_line("\"%s\" has been upgraded from this standby already, and is left as it is",
                 standby->new);
        if (spec->restart)
            (void)start_new_server(standby);
        return;
    }

    bool ok = prove(standby) && begin(standby);
    if (ok && standby->kit.manifest.is_check) {
        leave_unchanged(standby);
        log_line("the standby can be upgraded, and is unchanged");
    } else if (!ok || !build(standby)) {
        leave_unchanged(standby);
    } else if (hand_over(standby) &&
               (spec->restart
                    ? start_new_server(standby)
                    : spec->debian == NULL || debian_hand_over(spec->debian, &standby->error))) {
        tell_next_steps(standby);
    }
}

int standby_run(const StandbySpec *spec)
{
    Standby standby = {
        .spec = *spec,
        .old = spec->old.datadir,
        .new = spec->new.datadir,
        .kit.fd = -1,
        .takeover = {&standby.kit, spec->old.datadir, spec->new.datadir, spec->transfer},
        .service = {.settings = &spec->settings,
                    .old = &standby.spec.old,
                    .new = &standby.spec.new,
                    .report = &standby.report,
                    .debian = spec->debian}};
    Error *error = &standby.error;
    Workspace workspace;

    if (report_open(&standby.report, &spec->settings, error)) {
        if (workspace_open(&workspace, standby.old, LOCK_SECONDS, error)) {
            standby.private_directory = standby.service.private_directory = workspace.directory;
            upgrade_standby(&standby);
        }
        workspace_close(&workspace);
    }

    bool failed = error_is_set(error);
    summary_print_result(&standby.report, error);
    takeover_free(&standby.takeover);
    service_free(&standby.service);
    kit_reader_close(&standby.kit);
    report_free(&standby.report);
    error_clear(error);
    arena_free(&standby.arena);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
