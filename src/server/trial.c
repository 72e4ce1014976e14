#include "server/trial.h"

#include <inttypes.h>

#include "base/path.h"
#include "base/quote.h"
#include "base/tree.h"
#include "cluster/datadir.h"
#include "io/capture.h"
#include "server/private_server.h"

#define DATADIR "trial"
#define USUAL_SEGMENT (16 << 20)

bool trial_start(const Cluster *cluster, const char *private_directory, Error *error)
{
    Buf options = {0};

    buf_format(&options,
               "-b -F -c max_worker_processes=0 -c shared_buffers=16MB -c huge_pages=off"
               " -c max_locks_per_transaction=10 -c max_pred_locks_per_transaction=10 %s"
               " -c data_directory=",
               major_has(datadir_major(cluster->datadir), FEATURE_ARCHIVE_LIBRARY)
                   ? ""
                   : "-c stats_temp_directory=pg_stat_tmp");
    quote_shell(&options, cluster->datadir);

    PrivateServer server = {.cluster = cluster,
                            .directory = private_directory,
                            .options = options.data,
                            .own_rules = true};
    bool ok = private_server_start(&server, error);
    private_server_stop(&server);
    buf_free(&options);
    return ok;
}

/* The sizes of the WAL that a configuration may set depend on that of a segment. */
bool trial_create(Cluster *cluster, uint64_t segment_bytes, const char *private_directory,
                  Arena *arena, Error *error)
{
    char *datadir = path_join(arena, private_directory, DATADIR);
    char *segment = segment_bytes == USUAL_SEGMENT
                        ? NULL
                        : arena_format(arena, "--wal-segsize=%" PRIu64, segment_bytes >> 20);
    Buf output = {0};

    tree_remove(datadir);

    bool ok = capture_detached((char *[]){path_join(arena, cluster->bindir, "initdb"), "-N", "-A",
                                          "trust", "--locale=C", "-D", datadir, segment, NULL},
                               true, &output, error);

    cluster->directory = cluster->datadir = datadir;
    cluster->disposable = true;
    buf_free(&output);
    return ok;
}
