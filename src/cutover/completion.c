#include "cutover/completion.h"

#include "base/signals.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "server/private_server.h"

static bool read_old(void *context, const Endpoint *old, Error *error)
{
    Completion *completion = context;
    ReplicationState *replication = &completion->replication;

    if (!replication_state_read(replication, old, datadir_major(completion->context->old.datadir),
                                error))
        return false;
    if (replication->unfinished.count > 0)
        return error_set(error, "%s began its first copy just before the stop",
                         replication->unfinished.items[0]);
    vec_each (slot, &replication->slots)
        if (!consumers_were_watched(completion->consumers, *slot))
            return error_set(
                error, "logical replication slot \"%s\" was created just before the stop", *slot);
    if (!indexes_read(completion->indexes, old, error))
        return false;
    indexes_invalidate(completion->indexes, replication);
    return replication_state_write_script(replication, &completion->context->new, error);
}

/* The standby kit begins at the checkpoint of this shutdown. */
static bool is_shut_down(const Cluster *new, Error *error)
{
    Control control = {0};
    bool ok = control_read(&control, new->bindir, new->datadir, error) &&
              (control.shut_down || error_set(error, "the new server did not shut down cleanly"));

    control_free(&control);
    return ok;
}

/* The mark makes this one of the upgrade's own starts, after which a rollback is still safe. */
static bool change_catalogs(Completion *completion, Error *error)
{
    RunContext *context = completion->context;
    PrivateServer server = {
        .cluster = &context->new,
        .directory = completion->private_directory,
        .options = arena_format(&completion->replication.arena, "-b -c %s", context->record.mark)};
    bool ok = private_server_start(&server, error) &&
              replication_state_restore(&completion->replication, &server.endpoint, error);

    private_server_stop(&server);
    return ok && is_shut_down(&context->new, error);
}

/*
 * After --swap the only way is forward, so the upgrade is recorded as finished first.  If the rest
 * fails or is killed, "status" finds the script and says to run it.
 */
static bool complete_new(void *opaque, Error *error)
{
    Completion *completion = opaque;
    RunContext *context = completion->context;

    if (completion->replication.statements.count == 0)
        return true;
    if (context->transfer == TRANSFER_SWAP) {
        signals_ignore();
        if (!run_context_record(context, RECORD_UPGRADED, error))
            return false;
    }
    if (!change_catalogs(completion, error))
        return false;
    replication_state_remove_script(&context->new);
    return true;
}

RunHooks completion_hooks(Completion *completion)
{
    return (RunHooks){read_old, complete_new, completion};
}

/* No client has seen the new server, and a copy shares no file, so its way back is still open. */
static void keep_way_back(const Cluster *old, const Cluster *new)
{
    Arena arena = {0};
    Error harmless = {0};
    Record record;

    if (record_read(&record, new->datadir, &arena, &harmless) && record.step == RECORD_UPGRADED &&
        record.transfer < TRANSFER_LINK)
        (void)!record_write(&record, RECORD_UPGRADED, old->datadir, new->datadir, &arena,
                            &harmless);
    error_clear(&harmless);
    arena_free(&arena);
}

/* The standbys replay the rebuilding, so their slots must keep its WAL. */
bool completion_rebuild_indexes(Completion *completion, const Cluster *new, Error *error)
{
    PrivateServer server = {.cluster = new,
                            .directory = completion->private_directory,
                            .options = "-c fsync=on -c max_slot_wal_keep_size=-1"};

    if (!private_server_start(&server, error))
        return error_prefix(error, "could not start the new server to rebuild its indexes: ");
    followers_keep_wal(completion->followers, &server.endpoint);

    bool ok = indexes_rebuild_before(completion->indexes, &server.endpoint, error);
    private_server_stop(&server);
    keep_way_back(completion->indexes->old, new);
    return ok;
}

void completion_free(Completion *completion)
{
    replication_state_free(&completion->replication);
}
