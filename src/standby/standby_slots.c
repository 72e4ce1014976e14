#include "standby/standby_slots.h"

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "cluster/datadir.h"

/* The byte of a slot's state file that says so, from 17 on.  It follows the name of the plugin. */
#define SYNCHRONIZED_OFFSET 193

static bool is_synchronized(const char *datadir, const char *slot_directory)
{
    Buf state = {0};
    bool synchronized = major_has(datadir_major(datadir), FEATURE_SLOT_TRANSFER) &&
                        file_read_in(slot_directory, "state", &state) &&
                        state.length > SYNCHRONIZED_OFFSET && state.data[SYNCHRONIZED_OFFSET] != 0;

    buf_free(&state);
    return synchronized;
}

/* The worker that synchronizes slots exits, for all of them, if one's name is taken. */
void standby_slots_advise(const char *datadir)
{
    Arena arena = {0};
    const char *directory = path_join(&arena, datadir, "pg_replslot");
    Args slots = {0};

    (void)!file_list(directory, &slots);
    vec_each (slot, &slots) {
        if (is_synchronized(datadir, path_join(&arena, directory, *slot)))
            log_line("leave its slot \"%s\" to sync_replication_slots or "
                     "pg_sync_replication_slots(), which bring it from the primary",
                     *slot);
        else
            log_line("then at once create its replication slot \"%s\" again, with its WAL reserved",
                     *slot);
    }
    args_free(&slots);
    arena_free(&arena);
}
