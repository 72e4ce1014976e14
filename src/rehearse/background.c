#include "rehearse/background.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/signals.h"
#include "io/pool.h"

/* At 19, a busy server would starve the copy until the WAL that it needs is recycled. */
#define NICENESS 10

/* From linux/ioprio.h: the lowest level of the best-effort class.  The idle class can starve too.
 */
#define IOPRIO_WHO_PROCESS 1
#define IOPRIO_LOW (2 << 13 | 7)

#define WATCH_SECONDS 0.01

typedef struct Worker {
    Background background;
    Error *error;
    bool ok;
    atomic_bool ended;
} Worker;

/* The work is right at any priority, so a refusal does not matter. */
static void work(void *opaque)
{
    Worker *worker = opaque;

    (void)!nice(NICENESS);
    (void)syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, IOPRIO_LOW);
    worker->ok = worker->background.work(worker->background.context, worker->error);
    worker->ended = true;
}

bool background_run(Background background, Error *error)
{
    Worker worker = {.background = background, .error = error};
    bool full = false;
    uv_thread_t thread;

    if (!pool_start_threads(background.jobs, error))
        return false;

    /* Work that finds too little room at its start refuses by itself, and says what it needs. */
    bool watched = file_free_space(background.directory) >= BACKGROUND_SPARE_BYTES;
    int result = uv_thread_create(&thread, work, &worker);
    if (result != 0)
        return error_set(error, "could not start a thread: %s", uv_strerror(result));
    while (watched && !full && !worker.ended) {
        clock_sleep(WATCH_SECONDS);
        full = file_free_space(background.directory) < BACKGROUND_SPARE_BYTES;
    }
    if (full)
        kill(getpid(), SIGTERM);
    uv_thread_join(&thread);
    if (!full)
        return worker.ok;
    (void)signals_take();
    error_set(error,
              "the rehearsal was stopped, because less than %" PRIu64 " MB were left in \"%s\"",
              BACKGROUND_SPARE_BYTES / 1000000, background.directory);
    return error_hint(
        error,
        "Its files are removed. Free some space, or choose another place with TMPDIR or --stage.");
}
