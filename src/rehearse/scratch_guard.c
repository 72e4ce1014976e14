#include "rehearse/scratch_guard.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "base/signals.h"
#include "base/tree.h"
#include "io/guardian.h"
#include "io/private_directory.h"
#include "report/report.h"
#include "report/report_file.h"
#include "server/postmaster.h"
#include "server/trial.h"
#include "stage/directory.h"

static bool clean_up(const void *context)
{
    const ScratchGuard *guard = context;
    bool stopped =
        postmaster_stop_both(guard->socket_directory, guard->datadir, true, guard->started);

    trial_clean_up(guard->socket_directory, guard->started);
    tree_remove(guard->directory);
    tree_remove(guard->socket_directory);
    if (guard->stage != NULL)
        stage_directory_abandon(guard->stage);
    return stopped;
}

static bool prepare(ScratchGuard *guard, int *lock, Error *error)
{
    if (guard->stage != NULL && (*lock = stage_directory_claim(guard->stage, error)) < 0)
        return false;
    guard->started = time(NULL) - 1;
    guard->socket_directory = private_directory_create(&guard->arena, error);
    if (guard->socket_directory == NULL)
        return false;
    guard->directory = path_join(
        &guard->arena, guard->stage ? guard->stage : guard->socket_directory, STAGE_SCRATCH);
    guard->datadir = path_join(&guard->arena, guard->directory, "data");
    return true;
}

/* A variable that names a server must not send a connection meant for the scratch one there. */
static int enter(const ScratchGuard *guard, int (*work)(const ScratchGuard *, const void *),
                 const void *context)
{
    Error error = {0};

    unsetenv("PGHOSTADDR");
    unsetenv("PGSERVICE");
    umask(077);
    if (mkdir(guard->directory, 0700) == 0 && chdir(guard->directory) == 0)
        return work(guard, context);
    error_file(&error, "create directory", guard->directory);
    log_error(&error, "error");
    error_clear(&error);
    return EXIT_FAILURE;
}

/* Returns the worker's status, killing it and its children on a signal. */
static int wait_for(pid_t worker, const sigset_t *signals)
{
    int stopped_by = 0;
    int status = 0;

    while (waitpid(worker, &status, WNOHANG) == 0) {
        int received = sigwaitinfo(signals, NULL);

        if (received > 0 && received != SIGCHLD) {
            stopped_by = received;
            process_kill_group(worker);
        }
    }
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    stopped_by = stopped_by ? stopped_by : WTERMSIG(status);
    log_line("error: the rehearsal was stopped by signal %d: %s", stopped_by,
             strsignal(stopped_by));
    return 128 + stopped_by;
}

int scratch_guard_run(ScratchGuard *guard, int (*work)(const ScratchGuard *, const void *),
                      const void *context)
{
    Error error = {0};
    Guardian guardian;
    sigset_t signals;

    int status = EXIT_FAILURE;
    int lock = -1;

    signals_stopping(&signals);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    if (prepare(guard, &lock, &error)) {
        pid_t worker =
            guardian_start(&guardian, (Duty){.clean_up = clean_up, .context = guard}, &error)
                ? fork()
                : -1;

        if (worker == 0) {
            setsid();
            guardian.watcher.changed(guardian.watcher.context, getpid(), true);
            close(guardian.pipe);
            sigprocmask(SIG_UNBLOCK, &signals, NULL);
            status = enter(guard, work, context);
        } else {
            if (worker > 0)
                status = wait_for(worker, &signals);
            else if (!error_is_set(&error))
                error_set(&error, "could not fork: %s", strerror(errno));
            guardian_finish(&guardian, status > 128);
        }
    }
    if (lock >= 0)
        close(lock);
    if (error_is_set(&error)) {
        log_error(&error, "error");
        if (guard->settings != NULL)
            report_refusal(guard->settings, &error);
    }
    error_clear(&error);
    arena_free(&guard->arena);
    return status;
}
