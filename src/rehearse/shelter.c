#include "rehearse/shelter.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/signals.h"
#include "report/report.h"
#include "stage/manifest.h"
#include "upgrade/guardian.h"
#include "upgrade/postmaster.h"
#include "upgrade/site.h"

#define SCRATCH "scratch"

/* Removes the staged databases, and nothing that someone else may have put beside them. */
static bool remove_databases(const char *stage)
{
    Arena arena = {0};
    Args names = {0};
    bool ok = file_list(stage, &names);

    vec_each (name, &names)
        if ((*name)[strspn(*name, "0123456789")] == '\0' || text_is(*name, STAGE_SPENT))
            ok = ok && file_remove_tree(path_join(&arena, stage, *name));
    args_free(&names);
    arena_free(&arena);
    return ok;
}

bool shelter_clear_stage(const Shelter *shelter, Error *error)
{
    return shelter->stage == NULL || (manifest_write_unfinished(shelter->stage, error) &&
                                      (remove_databases(shelter->stage) ||
                                       error_file(error, "empty directory", shelter->stage)));
}

static bool clean_up(const void *context)
{
    const Shelter *shelter = context;
    Manifest manifest = {0};
    Error unfinished = {0};
    bool stopped =
        postmaster_stop_both(shelter->socket_directory, shelter->datadir, true, shelter->started);

    file_remove_tree(shelter->directory);
    file_remove_tree(shelter->socket_directory);
    if (shelter->stage != NULL && !manifest_read(&manifest, shelter->stage, &unfinished) &&
        remove_databases(shelter->stage))
        unlink(path_join(&manifest.arena, shelter->stage, STAGE_MANIFEST));
    error_clear(&unfinished);
    manifest_free(&manifest);
    return stopped;
}

static bool claim_stage(Shelter *shelter, int *lock, Error *error)
{
    Args names = {0};

    mkdir(shelter->stage, 0700);
    if ((*lock = manifest_lock(shelter->stage, error)) < 0)
        return false;
    if (manifest_is_present(shelter->stage))
        return file_remove_tree(path_join(&shelter->arena, shelter->stage, SCRATCH)) ||
               error_file(error, "remove an earlier scratch cluster from", shelter->stage);

    bool empty = file_list(shelter->stage, &names) && names.count == 0;
    args_free(&names);
    if (empty)
        return manifest_write_unfinished(shelter->stage, error);
    error_set(error, "directory \"%s\" is not empty, and is not a stage", shelter->stage);
    return error_hint(error, "Name a new or empty directory, or an earlier stage to replace.");
}

static bool prepare(Shelter *shelter, int *lock, Error *error)
{
    if (shelter->stage != NULL && !claim_stage(shelter, lock, error))
        return false;
    shelter->started = time(NULL) - 1;
    shelter->socket_directory = site_make_private_directory(&shelter->arena, error);
    if (shelter->socket_directory == NULL)
        return false;
    shelter->directory = path_join(
        &shelter->arena, shelter->stage ? shelter->stage : shelter->socket_directory, SCRATCH);
    shelter->datadir = path_join(&shelter->arena, shelter->directory, "data");
    return true;
}

/* A variable that names a server must not send a connection meant for the scratch one there. */
static int enter(const Shelter *shelter, int (*work)(const Shelter *, const void *),
                 const void *context)
{
    Error error = {0};

    unsetenv("PGHOSTADDR");
    unsetenv("PGSERVICE");
    umask(077);
    if (mkdir(shelter->directory, 0700) == 0 && chdir(shelter->directory) == 0)
        return work(shelter, context);
    error_file(&error, "create directory", shelter->directory);
    error_print(&error, "error");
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

int shelter_run(Shelter *shelter, int (*work)(const Shelter *, const void *), const void *context)
{
    Error error = {0};
    Guardian guardian;
    sigset_t signals;

    int status = EXIT_FAILURE;
    int lock = -1;

    signals_stopping(&signals);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    if (prepare(shelter, &lock, &error)) {
        pid_t worker =
            guardian_start(&guardian, (Duty){.clean_up = clean_up, .context = shelter}, &error)
                ? fork()
                : -1;

        if (worker == 0) {
            setsid();
            guardian.watcher.changed(guardian.watcher.context, getpid(), true);
            close(guardian.pipe);
            sigprocmask(SIG_UNBLOCK, &signals, NULL);
            status = enter(shelter, work, context);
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
        error_print(&error, "error");
        if (shelter->settings != NULL)
            report_refusal(shelter->settings, &error);
    }
    error_clear(&error);
    arena_free(&shelter->arena);
    return status;
}
