#include "server/trial.h"

#include <inttypes.h>

#include "base/path.h"
#include "base/quote.h"
#include "base/tree.h"
#include "cluster/datadir.h"
#include "io/capture.h"
#include "io/process.h"
#include "io/server_log.h"
#include "server/postmaster.h"

#define DATADIR "trial"
#define USUAL_SEGMENT (16 << 20)

/* These come last, so that neither the files nor the caller's options can undo them. */
static void add_confinement(const Cluster *cluster, const char *private_directory, Buf *out)
{
    Major major = datadir_major(cluster->datadir);

    buf_format(out,
               " -b -F -p 50431 -c listen_addresses= -c unix_socket_directories=%s"
               " -c external_pid_file=%s/trial.pid -c archive_command= -c max_worker_processes=0"
               " -c logging_collector=off -c log_destination=stderr -c log_line_prefix="
               " -c log_min_messages=warning -c lc_messages=C -c shared_buffers=16MB"
               " -c huge_pages=off -c max_locks_per_transaction=10"
               " -c max_pred_locks_per_transaction=10 %s -c data_directory=",
               private_directory, private_directory,
               major_has(major, FEATURE_ARCHIVE_LIBRARY) ? "-c archive_library="
                                                         : "-c stats_temp_directory=pg_stat_tmp");
    quote_shell(out, cluster->datadir);
}

/* Not through pg_ctl, of which old versions cut a long command short, and so its confinement. */
bool trial_start(const Cluster *cluster, const char *private_directory, Error *error)
{
    Arena arena = {0};
    Buf command = {0};
    Buf log = {0};

    buf_format(&command, "exec \"$0\" -D \"$1\" %s", cluster->options);
    add_confinement(cluster, private_directory, &command);

    bool ok = capture_run((char *[]){"/bin/sh", "-c", command.data,
                                     path_join(&arena, cluster->bindir, "postgres"),
                                     arena_strdup(&arena, cluster->directory), NULL},
                          (CaptureOptions){.name = "postgres",
                                           .own_session = true,
                                           .interruptible = true,
                                           .until = "ready to accept"},
                          &log, error);
    if (!ok)
        server_log_explain(buf_span(&log), error);
    buf_free(&command);
    buf_free(&log);
    arena_free(&arena);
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
    bool ok = capture_detached((char *[]){path_join(arena, cluster->bindir, "initdb"), "-N", "-A",
                                          "trust", "--locale=C", "-D", datadir, segment, NULL},
                               true, &output, error);

    cluster->directory = cluster->datadir = datadir;
    cluster->disposable = true;
    buf_free(&output);
    return ok;
}

void trial_clean_up(const char *private_directory, time_t since)
{
    Arena arena = {0};
    const char *datadir = path_join(&arena, private_directory, DATADIR);

    postmaster_stop_both(private_directory, datadir, true, since);
    tree_remove(datadir);
    arena_free(&arena);
}
