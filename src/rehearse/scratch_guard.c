#include "rehearse/scratch_guard.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/signals.h"
#include "base/tree.h"
#include "io/private_directory.h"
#include "server/postmaster.h"
#include "server/private_server.h"
#include "stage/directory.h"

static bool clean_up(const void *context)
{
    const ScratchGuard *guard = context;
    bool stopped =
        postmaster_stop_both(guard->socket_directory, guard->datadir, true, guard->started);

    private_server_clean_up(guard->socket_directory);
    private_server_clean_up(guard->copy_socket_directory);
    tree_remove(guard->directory);
    tree_remove(guard->socket_directory);
    if (guard->stage != NULL)
        stage_directory_abandon(guard->stage);
    return stopped;
}

bool scratch_guard_open(ScratchGuard *guard, const char *stage, Error *error)
{
    *guard =
        (ScratchGuard){.stage = stage, .started = time(NULL) - 1, .lock = -1, .mask = umask(077)};
    if ((stage != NULL && (guard->lock = stage_directory_claim(stage, error)) < 0) ||
        (guard->socket_directory = private_directory_create(&guard->arena, error)) == NULL)
        return false;
    guard->directory =
        path_join(&guard->arena, stage ? stage : guard->socket_directory, STAGE_SCRATCH);
    guard->datadir = path_join(&guard->arena, guard->directory, "data");
    guard->copy_socket_directory = path_join(&guard->arena, guard->socket_directory, "c");
    return guardian_start(&guard->guardian, (Duty){.clean_up = clean_up, .context = guard},
                          error) &&
           file_make_directories(guard->directory, 0700, error) &&
           file_make_directories(guard->copy_socket_directory, 0700, error);
}

RunResult scratch_guard_close(ScratchGuard *guard, Error *error)
{
    RunResult result = {.status = error_is_set(error) ? EXIT_FAILURE : EXIT_SUCCESS};

    if (result.status != 0 && (result.signal_number = signals_take()) != 0) {
        result.status = 128 + result.signal_number;
        error_set(error, "the rehearsal was stopped by signal %d: %s", result.signal_number,
                  strsignal(result.signal_number));
    }
    if (guard->socket_directory != NULL)
        guardian_finish(&guard->guardian, result.signal_number != 0);
    if (guard->lock >= 0)
        close(guard->lock);
    umask(guard->mask);
    arena_free(&guard->arena);
    return result;
}
