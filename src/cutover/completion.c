#include "cutover/completion.h"

#include "cluster/control.h"
#include "cluster/datadir.h"
#include "server/private_server.h"

bool completion_read_old(void *context, const Endpoint *old, Error *error)
{
    Cutover *cutover = context;
    ReplicationState *replication = &cutover->replication;

    if (!replication_state_read(replication, old, datadir_major(cutover->options.old.datadir),
                                error))
        return false;
    if (replication->unfinished.count > 0)
        return error_set(error, "%s began its first copy just before the stop",
                         replication->unfinished.items[0]);
    vec_each (slot, &replication->slots)
        if (!consumers_were_watched(&cutover->consumers, *slot))
            return error_set(
                error, "logical replication slot \"%s\" was created just before the stop", *slot);
    if (!indexes_read(&cutover->indexes, old, error))
        return false;
    indexes_invalidate(&cutover->indexes, replication);
    return replication_state_write_script(replication, &cutover->options.new, error);
}

static bool record_end(Cutover *cutover, Error *error)
{
    return record_write(&cutover->upgrade.record, RECORD_UPGRADED, cutover->options.old.datadir,
                        cutover->options.new.datadir, &cutover->arena, error);
}

/* The mark makes this one of the upgrade's own starts, after which a rollback is still safe. */
bool completion_change_catalogs(Cutover *cutover)
{
    const Cluster *new = &cutover->options.new;
    Error *error = &cutover->error;
    PrivateServer server = {
        .cluster = new,
        .directory = cutover->service.private_directory,
        .options = arena_format(&cutover->arena, "-b -c %s", cutover->upgrade.record.mark)};

    if (cutover->replication.statements.count == 0)
        return true;

    /* After --swap the only way is forward.  If the rest fails, "status" names the script. */
    bool ok = (cutover->options.transfer != TRANSFER_SWAP || record_end(cutover, error)) &&
              private_server_start(&server, error) &&
              replication_state_restore(&cutover->replication, &server.endpoint, error);
    private_server_stop(&server);

    /* The standby kit begins at the checkpoint of this shutdown. */
    if (!ok || !control_check_shut_down(new->bindir, new->datadir, error))
        return false;
    replication_state_remove_script(new);
    return true;
}

bool completion_rebuild_indexes(Cutover *cutover)
{
    PrivateServer server = {.cluster = &cutover->options.new,
                            .directory = cutover->service.private_directory,
                            .options = "-c fsync=on -c max_slot_wal_keep_size=-1"};
    Error failure = {0};
    bool started = private_server_start(&server, &failure);

    if (started) {
        /* The standbys replay the rebuilding, so their slots must keep its WAL. */
        slots_create(&cutover->slots, &server.endpoint);
        (void)!indexes_rebuild_before(&cutover->indexes, &server.endpoint, &failure);
        private_server_stop(&server);
    } else {
        error_prefix(&failure, "could not start the new server to rebuild its indexes: ");
    }
    health_record(&cutover->health, "indexes", "the indexes have been rebuilt", &failure);

    /* No client has seen the new server, and a copy shares no file, so its way back stays open. */
    if (started && cutover->options.transfer < TRANSFER_LINK &&
        cutover->upgrade.record.step == RECORD_UPGRADED)
        (void)!record_end(cutover, &failure);
    error_clear(&failure);
    return true;
}
