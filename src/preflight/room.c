#include "preflight/room.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/path.h"
#include "base/tree.h"
#include "cluster/datadir.h"
#include "cluster/relation_count.h"

#define MEGABYTE 1000000

/* What the new cluster takes at least besides the data: a little WAL, and catalogs like the old. */
#define FIXED_BYTES ((uint64_t)32 * MEGABYTE)

typedef struct Demand {
    dev_t device;
    const char *directory;
    uint64_t bytes;
} Demand;

typedef VEC(Demand) Demands;

static void add_demand(Demands *demands, const char *directory, uint64_t bytes)
{
    struct stat status;

    if (stat(directory, &status) != 0)
        return;
    vec_each (demand, demands) {
        if (demand->device == status.st_dev) {
            demand->bytes += bytes;
            return;
        }
    }
    vec_push(demands, ((Demand){status.st_dev, directory, bytes}));
}

/*
 * Two mounts of one file system have the same device, and yet allow no link.  rename() compares the
 * mounts before it looks for the file, so one that does not exist tells, and nothing is written.
 */
static bool crosses_mounts(Arena *arena, const char *from, const char *to)
{
    return rename(path_join(arena, from, "pg_hoist.absent"),
                  path_join(arena, to, "pg_hoist.absent")) != 0 &&
           errno == EXDEV;
}

static void check_demand(const Demand *demand, Transfer transfer, Report *report)
{
    uint64_t available = file_free_space(demand->directory);
    Error error = {0};

    if (available >= demand->bytes)
        return;
    error_set(&error, "too little free space for the upgrade in \"%s\"", demand->directory);
    error_detail(&error, "It needs at least %" PRIu64 " MB, and %" PRIu64 " MB are free.",
                 demand->bytes / MEGABYTE + 1, available / MEGABYTE);
    error_hint(&error, transfer == TRANSFER_COPY || transfer == TRANSFER_COPY_RANGE
                           ? "Make room, or use --link on the old cluster's file system."
                           : "Make room.");

    /* Some file systems share the blocks of such a copy. */
    (transfer == TRANSFER_COPY_RANGE ? report_warn : report_fail)(report, NULL, &error);
    error_clear(&error);
}

void room_check(const char *old_datadir, const char *target, Transfer transfer, Report *report)
{
    bool copies = transfer == TRANSFER_COPY || transfer == TRANSFER_COPY_RANGE;
    Arena arena = {0};
    const char *base = path_join(&arena, old_datadir, "base/.");
    RelationCounts counts = {0};
    Demands demands = {0};
    Args tablespaces = {0};
    Error error = {0};

    while (!file_exists(target) && !text_is(target, "/"))
        target = path_directory(&arena, target);
    if ((transfer == TRANSFER_LINK || transfer == TRANSFER_SWAP) &&
        crosses_mounts(&arena, base, target)) {
        error_set(&error, "%s cannot cross file systems, and \"%s\" is on another than \"%s\"",
                  transfer == TRANSFER_LINK ? "--link" : "--swap", target, old_datadir);
        error_hint(&error, "Put the new cluster on the old one's file system and mount, or copy.");
        report_fail(report, NULL, &error);
    }

    add_demand(&demands, target, FIXED_BYTES + (copies ? tree_allocated(base) : 0));
    datadir_list_tablespaces(old_datadir, datadir_major(old_datadir), &tablespaces);
    vec_each (tablespace, &tablespaces)
        add_demand(&demands, *tablespace, copies ? tree_allocated(*tablespace) : 0);
    if (!copies)
        relation_counts_read(&counts, old_datadir);
    vec_each (database, &counts)
        add_demand(&demands, target, database->bytes);
    vec_each (demand, &demands)
        check_demand(demand, transfer, report);
    free(demands.items);
    free(counts.items);
    args_free(&tablespaces);
    error_clear(&error);
    arena_free(&arena);
}
