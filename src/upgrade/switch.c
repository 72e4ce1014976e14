#include "upgrade/switch.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/quote.h"
#include "base/signals.h"
#include "base/tree.h"
#include "cluster/datadir.h"
#include "cluster/sync.h"
#include "io/private_directory.h"
#include "server/postmaster.h"
#include "server/private_server.h"
#include "server/server_settings.h"
#include "stage/install.h"
#include "state/situation.h"
#include "switch/last_values.h"
#include "switch/reset.h"
#include "upgrade/scripts.h"
#include "upgrade/start_lock.h"
#include "verify/counters.h"

/* A large buffer pool takes long to set up, and none of these is recorded in pg_control. */
#define BRIEF_START "-b -c shared_buffers=32MB -c huge_pages=off -c fsync=on"

/* One call of switch_run(). */
typedef struct Run {
    Switch *plan;
    Cluster old; /* both with the superuser */
    Cluster new;
    const char *old_control; /* as the last server of ours has left it */
    Reset reset;
    ReplicationState statements;
    Error *error;
} Run;

static bool clean_up(const void *context)
{
    const Switch *plan = context;

    private_server_clean_up(plan->private_directory);
    start_lock_release(plan->options->old.datadir, plan->record->mark);
    assembly_remove(plan->options->old.datadir, plan->options->new.datadir);
    return tree_remove(plan->private_directory);
}

bool switch_open(Switch *plan, Error *error)
{
    return (plan->private_directory = private_directory_create(&plan->arena, error)) != NULL &&
           guardian_start(&plan->guardian, (Duty){.clean_up = clean_up, .context = plan}, error);
}

static bool fits_options(const Switch *plan, Error *obstacle)
{
    const UpgradeOptions *options = plan->options;
    const Manifest *manifest = &plan->stage.manifest;
    Major old_major = datadir_major(options->old.datadir);

    if (!census_is_possible(old_major))
        return error_set(obstacle, "the old cluster is of PostgreSQL %s",
                         major_name(old_major).text);
    if (!options->settings.shortcuts || !options->settings.pipeline || options->signedness_given)
        return error_set(obstacle, "%s is in effect",
                         options->signedness_given     ? "--set-char-signedness"
                         : options->settings.shortcuts ? "--no-pipeline"
                                                       : "--no-shortcuts");
    if (manifest->statistics != upgrade_options_keep_statistics(options))
        return error_set(obstacle, "the stage was made %s planner statistics",
                         manifest->statistics ? "with" : "without");
    return manifest->verified || options->settings.verify == VERIFY_WARN ||
           error_set(obstacle, "the verification of the stage has found a difference");
}

/* These are pg_upgrade's own checks of the two control files, as far as the stage leaves them open.
 */
static bool fits_control(Switch *plan, Error *obstacle)
{
    const UpgradeOptions *options = plan->options;
    Control old = {0};
    Control new = {0};
    bool ok = control_read(&old, options->old.bindir, options->old.datadir, obstacle) &&
              control_read(&new, options->new.bindir, options->new.datadir, obstacle) &&
              ((control_is_pristine(&new) && !file_exists_in(new.datadir, "postmaster.pid")) ||
               error_set(obstacle, "the new cluster has been used")) &&
              ((old.data_checksums == new.data_checksums &&old.wal_segment_bytes ==
                new.wal_segment_bytes) ||
               error_set(obstacle, "the new cluster does not match the old one"));

    control_free(&old);
    control_free(&new);
    return ok;
}

/* pg_upgrade keeps the new cluster's own "postgres" if the old one has none, and no stage has that.
 */
static bool replaces_all_databases(const Switch *plan, Error *obstacle)
{
    vec_each (database, &plan->proof.then.databases)
        if (text_is(database->head.name, "postgres"))
            return true;
    return error_set(obstacle, "the old cluster has no database \"postgres\"");
}

static bool fits_stage(Switch *plan, Error *obstacle)
{
    const UpgradeOptions *options = plan->options;
    Stage *stage = &plan->stage;

    stage_open(stage, options->settings.stage, options->new.bindir, options->new.datadir);
    if (error_is_set(&stage->problem)) {
        error_copy(obstacle, &stage->problem);
        return error_prefix(obstacle, "the stage cannot be used: ");
    }
    return fits_options(plan, obstacle) && fits_control(plan, obstacle) &&
           (plan->intact = stage_is_whole(stage, obstacle)) &&
           proof_open(
               &plan->proof,
               path_join(&plan->arena,
                         stage_database_directory(&plan->arena, stage->directory, CENSUS_SHARED),
                         STAGE_CENSUS),
               &options->old, obstacle) &&
           replaces_all_databases(plan, obstacle) &&
           stage_can_replace(stage, &options->new, obstacle);
}

bool switch_examine(Switch *plan)
{
    error_clear(&plan->obstacle);
    plan->intact = false;
    if (!fits_stage(plan, &plan->obstacle))
        return false;
    plan->new_control = record_control(&plan->arena, plan->options->new.datadir, CONTROL_FILE);
    return true;
}

static bool create_assembly(Switch *plan)
{
    const UpgradeOptions *options = plan->options;

    plan->assembly = (Assembly){.old = &options->old,
                                .new = &options->new,
                                .stage = &plan->stage,
                                .staged = &plan->proof.then,
                                .transfer = options->transfer == TRANSFER_SWAP ? TRANSFER_LINK
                                                                               : options->transfer};
    return assembly_create(&plan->assembly, &plan->obstacle);
}

void switch_work_ahead(Switch *plan)
{
    if (!create_assembly(plan) || !assembly_work_ahead(&plan->assembly, &plan->obstacle))
        assembly_remove(plan->options->old.datadir, plan->options->new.datadir);
}

void switch_release(Switch *plan)
{
    assembly_free(&plan->assembly);
    proof_close(&plan->proof);
    stage_close(&plan->stage);
    plan->stage = (Stage){0};
    plan->new_control = NULL;
}

void switch_close(Switch *plan)
{
    switch_release(plan);
    if (plan->private_directory != NULL)
        guardian_finish(&plan->guardian, false);
    plan->private_directory = NULL;
    error_clear(&plan->obstacle);
    arena_free(&plan->arena);
}

static const char *control_of(Run *run, const Cluster *cluster)
{
    return record_control(&run->plan->arena, cluster->datadir, CONTROL_FILE);
}

static bool start_server(Run *run, PrivateServer *server, const Cluster *cluster, Error *error)
{
    Switch *plan = run->plan;
    Major major = datadir_major(cluster->datadir);
    Buf options = {0};

    server_settings_undo_production(major, &options);
    buf_format(&options, " " BRIEF_START " -c %s", plan->record->mark);
    if (major_has(major, FEATURE_SLOT_TRANSFER))
        buf_add_text(&options, " -c max_slot_wal_keep_size=-1");
    *server = (PrivateServer){.cluster = cluster,
                              .directory = plan->private_directory,
                              .options = buf_finish(&options, &plan->arena)};
    return private_server_start(server, error);
}

/*
 * Slots and origins move with no change to any catalog, so the old server is asked for them.  It
 * cannot have written anything if it has used no XID.
 */
static bool ask_old_server(Run *run, OldServerReader reader, Error *obstacle)
{
    Switch *plan = run->plan;
    PrivateServer server = {0};
    Control before = {0};

    if (!plan->asks_old && !proof_has_origins(&plan->proof) &&
        !replication_state_has_slots(run->old.datadir))
        return true;

    bool ok = control_read(&before, run->old.bindir, run->old.datadir, obstacle) &&
              start_server(run, &server, &run->old, obstacle) &&
              replication_state_read_transferred(&run->statements, &server.endpoint,
                                                 datadir_major(run->old.datadir), obstacle) &&
              reader.read(reader.context, &server.endpoint, obstacle);
    private_server_stop(&server);
    ok = ok && counters_check_unmoved(&before, obstacle);
    run->old_control = control_of(run, &run->old);
    control_free(&before);
    return ok;
}

static bool keep_old_down(Run *run, Error *error)
{
    return start_lock_take(run->old.datadir, run->plan->record->mark, error) &&
           (text_is(control_of(run, &run->old), run->old_control) || start_lock_explain(error));
}

static bool prove(Run *run, OldServerReader reader, Error *obstacle)
{
    Switch *plan = run->plan;

    run->old_control = control_of(run, &run->old);
    if (!proof_conclude(&plan->proof, &run->old, obstacle))
        return false;
    if ((int32_t)(plan->proof.now.head.counters.next_multixact -
                  plan->stage.manifest.next_multixact) < 0)
        return error_set(obstacle, "the stage is ahead of the old cluster's multixacts");
    run->reset = (Reset){.counters = plan->proof.now.head.counters,
                         .stage_next_xid = plan->stage.manifest.next_xid,
                         .page_size = plan->proof.now.head.page_size};
    last_values_write(
        &plan->proof,
        major_transfers_object_metadata(datadir_major(run->old.datadir), plan->options->major),
        &run->statements);
    return ask_old_server(run, reader, obstacle) &&
           reset_find_first_segment(&run->reset, &run->old, obstacle) &&
           keep_old_down(run, obstacle);
}

static bool assemble(Run *run, Error *obstacle)
{
    Switch *plan = run->plan;

    return (plan->assembly.stage != NULL || create_assembly(plan)) &&
           assembly_complete(&plan->assembly, &plan->proof.now, &run->reset.counters.next_offset,
                             obstacle) &&
           (text_is(control_of(run, &run->new), plan->new_control) ||
            error_set(obstacle, "the new cluster has been started since it was examined"));
}

static bool record(Run *run, RecordStep step)
{
    return record_write(run->plan->record, step, run->old.datadir, run->new.datadir,
                        &run->plan->report->arena, run->error);
}

/* Any start replaces this file, and so shows that the last was not this upgrade's own. */
static bool mark_new_cluster(Run *run)
{
    Arena *arena = &run->plan->arena;

    return file_replace_in(run->new.datadir, "postmaster.opts",
                           span_of(arena_format(arena, "%s/postgres \"-b\" \"-c\" \"%s\"\n",
                                                run->new.bindir, run->plan->record->mark)),
                           file_mode(run->new.datadir) & 0640, run->error);
}

/* pg_resetwal records wal_level = minimal, with which a standby would refuse to start. */
static bool needs_server(const Run *run)
{
    const Switch *plan = run->plan;

    return run->statements.statements.count > 0 || plan->completion == NULL ||
           plan->completion->statements.count > 0 || plan->options->settings.standby_kit != NULL;
}

/* Slots must be made after the last pg_resetwal, which removes the WAL that they would begin in. */
static bool run_statements(Run *run)
{
    Switch *plan = run->plan;
    PrivateServer server = {0};
    bool ok = assembly_install_catalogs(&plan->assembly, &plan->proof.now, run->error) &&
              start_server(run, &server, &run->new, run->error) &&
              replication_state_restore(&run->statements, &server.endpoint, run->error) &&
              (plan->completion == NULL ||
               replication_state_restore(plan->completion, &server.endpoint, run->error));

    private_server_stop(&server);
    return ok && control_check_shut_down(run->new.bindir, run->new.datadir, run->error);
}

static bool disable_new(Run *run)
{
    return file_rename_durably_in(run->new.datadir, CONTROL_FILE, CONTROL_FILE_UNFINISHED,
                                  run->error) &&
           ((record_has_last_start(run->plan->record, run->new.datadir) &&
             !postmaster_is_running(run->new.datadir)) ||
            error_set(run->error, "the new server has been started during the upgrade"));
}

/* Links to files that the old server has synced need only their directories synced. */
static bool sync_relations(Run *run)
{
    const Switch *plan = run->plan;

    return plan->options->no_sync ||
           (plan->old_synced && plan->assembly.transfer == TRANSFER_LINK) ||
           sync_whole_cluster(run->new.bindir, run->new.datadir, run->error);
}

/* The two may share their files, so the old one loses its control file before the new one gets its.
 */
static bool hand_over(Run *run)
{
    return signals_check(run->error) && record(run, RECORD_RESTORED) &&
           (text_is(run->plan->record->old_control, run->old_control) ||
            start_lock_explain(run->error)) &&
           (run->plan->record->transfer != TRANSFER_LINK ||
            file_rename_durably_in(run->old.datadir, CONTROL_FILE, CONTROL_FILE_DISABLED,
                                   run->error)) &&
           record(run, RECORD_UPGRADED) &&
           file_rename_durably_in(run->new.datadir, CONTROL_FILE_UNFINISHED, CONTROL_FILE,
                                  run->error);
}

/* The counters come first, since they show that the new cluster is no longer as initdb made it. */
static bool install(Run *run)
{
    Switch *plan = run->plan;

    plan->record->transfer = plan->assembly.transfer;
    return mark_new_cluster(run) && record(run, RECORD_ACCEPTED) &&
           install_mark_used(&plan->stage, run->error) &&
           reset_counters(&run->reset, &run->new, run->error) &&
           assembly_install_shared(&plan->assembly, run->error) &&
           reset_extend_status(&run->reset, run->new.datadir, run->error) &&
           (!needs_server(run) || run_statements(run)) && disable_new(run) &&
           assembly_install_whole(&plan->assembly, run->error) && sync_relations(run) &&
           hand_over(run);
}

static void tell_result(Run *run, Buf *files)
{
    Switch *plan = run->plan;
    const Census *now = &plan->proof.now;

    for (size_t i = 1; i < now->databases.count; i++)
        report_add_database(plan->report, now->databases.items[i].head.name)->path = "stage";
    if (plan->options->settings.standby_kit != NULL)
        assembly_classify(&plan->assembly, now, files);
    scripts_write(&run->old, &run->new, plan->record->script, plan->stage.directory, plan->report);
    plan->report->switched = true;
}

static SwitchResult take_steps(Run *run, OldServerReader reader, Buf *files)
{
    Switch *plan = run->plan;

    report_enter_phase(plan->report, "proof");
    if (error_is_set(&plan->obstacle) || (plan->new_control == NULL && !switch_examine(plan)))
        return SWITCH_DECLINED;
    run->old.endpoint.user = run->new.endpoint.user = plan->stage.manifest.superuser;
    if (plan->record->step == RECORD_NONE && !record(run, RECORD_BEGUN))
        return SWITCH_FAILED;
    if (!prove(run, reader, &plan->obstacle))
        return SWITCH_DECLINED;
    report_enter_phase(plan->report, "transfer");
    if (!assemble(run, &plan->obstacle))
        return SWITCH_DECLINED;
    report_enter_phase(plan->report, "switch");
    if (!install(run))
        return SWITCH_FAILED;
    tell_result(run, files);
    return SWITCH_DONE;
}

SwitchResult switch_run(Switch *plan, OldServerReader reader, Buf *files, Error *error)
{
    Run run = {.plan = plan, .old = plan->options->old, .new = plan->options->new, .error = error};
    size_t phases = plan->report->phases.count;
    int lock = -1;
    SwitchResult result = datadir_lock(run.new.datadir, 0, &lock, &plan->obstacle)
                              ? take_steps(&run, reader, files)
                              : SWITCH_DECLINED;

    report_enter_phase(plan->report, NULL);
    start_lock_release(run.old.datadir, plan->record->mark);
    if (result == SWITCH_DECLINED && !signals_check(error))
        result = SWITCH_FAILED;

    /* pg_upgrade has a transfer of its own, and the copies may be needed as free space for that. */
    if (result == SWITCH_DECLINED) {
        plan->report->phases.count = MIN_OF(plan->report->phases.count, phases + 1);
        plan->changed = plan->proof.changed;
        assembly_remove_copies(&plan->assembly);
        switch_release(plan);
    }
    if (lock >= 0)
        close(lock);
    replication_state_free(&run.statements);
    return result;
}
