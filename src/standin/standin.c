#include "standin/standin.h"

#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "cluster/bindir.h"
#include "cluster/sync.h"
#include "server/pg_ctl.h"
#include "server/postmaster.h"
#include "server/server_settings.h"
#include "standin/channel.h"
#include "standin/wrapped.h"

#define POLL_SECONDS 0.002

/* What a stand-in runs in its place; empty if it has done the call's work itself. */
typedef struct Launch {
    Args command;
    bool tentative; /* if the command fails, the call is made again as "repeated" */
} Launch;

static bool ask_parent(const Wrap *wrap, const Call *call, Launch *launch, Error *error)
{
    Args reply = {0};
    bool ok = channel_ask(wrap->run_directory, wrap->is_old, call, &reply, error);

    if (!ok && call->type == CALL_STOP) {
        call_real_arguments(call, wrap->bindir, &launch->command);
        ok = true;
    } else if (ok && text_is(reply.items[0], "exit")) {
        (void)!file_write_all(STDERR_FILENO, reply.items[2], strlen(reply.items[2]));
        ok = text_is(reply.items[1], "0");
    } else if (ok) {
        args_add_all(&launch->command, reply.items + 1);
        launch->tentative = text_is(reply.items[0], "try");
    }
    args_free(&reply);
    return ok;
}

static bool act_alone(const Wrap *wrap, const Call *call, const Settings *settings, Launch *launch,
                      Error *error)
{
    if (call->type == CALL_START)
        return wrapped_start(wrap, call, settings, &launch->command, &launch->tentative, error);

    Major major = bindir_major(wrap->bindir);
    if (major_is_accelerated(major))
        return wrapped_serve(wrap, call, major, settings, error);
    log_line("this goes to stock %s, because PostgreSQL %s is not accelerated",
             call->arguments.items[0], major_name(major).text);
    call_real_arguments(call, wrap->bindir, &launch->command);
    return true;
}

static bool act(const Wrap *wrap, const Call *call, SettingsLoader *load_settings, Arena *arena,
                Launch *launch, Error *error)
{
    Settings settings = {.shortcuts = !wrap->stock_sync};
    bool has_parent = wrap->run_directory != NULL;

    if (call->type == CALL_SYNC) {
        if ((has_parent || load_settings(&settings, arena, error)) && settings.shortcuts &&
            sync_cluster(call->datadir))
            return true;
    } else if (has_parent) {
        /* After the last restore the parent has no more say, and so cannot fail the run. */
        if (call->type != CALL_OTHER && !channel_is_retired(wrap->run_directory))
            return ask_parent(wrap, call, launch, error);
    } else if (wrapped_takes(wrap, call)) {
        return load_settings(&settings, arena, error) &&
               act_alone(wrap, call, &settings, launch, error);
    }
    call_real_arguments(call, wrap->bindir, &launch->command);
    return true;
}

/* Runs pg_ctl for a start or a stop, and returns its exit status; or -1 if it could not be run. */
static int run_pg_ctl(const Call *call, const Args *command)
{
    bool starts = call->type == CALL_START;
    bool was_running = postmaster_is_running(call->datadir);
    int status;
    pid_t child;
    pid_t ended;

    if (posix_spawn(&child, command->items[0], NULL, NULL, command->items, environ) != 0)
        return -1;
    for (; (ended = waitpid(child, &status, WNOHANG)) == 0; clock_sleep(POLL_SECONDS)) {
        if (starts ? pg_ctl_has_started(call->datadir, child)
                   : was_running && pg_ctl_has_stopped(call->datadir, child)) {
            kill(child, SIGKILL);
            waitpid(child, NULL, 0);
            return EXIT_SUCCESS;
        }
    }
    return ended == child && WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}

/* Returns the exit status, or -1 with the error set.  Other programs take this process's place. */
static int run_real(const Call *call, const Args *command, Error *error)
{
    int status =
        call->type == CALL_START || call->type == CALL_STOP ? run_pg_ctl(call, command) : -1;

    if (status >= 0)
        return status;
    execv(command->items[0], command->items);
    error_file(error, "run", command->items[0]);
    return -1;
}

int standin_main(const Wrap *wrap, char *const *arguments, SettingsLoader *load_settings)
{
    Arena arena = {0};
    Launch launch = {0};
    Error error = {0};
    Call call;

    call_parse(&call, arguments, getenv("PGOPTIONS"));

    /* A parent has put this into pg_upgrade's -O. */
    if (call.type == CALL_START && !wrap->is_old && wrap->run_directory == NULL &&
        major_is_accelerated(bindir_major(wrap->bindir)))
        call_set_options(&call,
                         arena_format(&arena, SERVER_NO_ARCHIVING " %s", call_options(&call)));

    bool ok = act(wrap, &call, load_settings, &arena, &launch, &error);
    if (ok && launch.command.count > 0)
        (void)signal(SIGPIPE, SIG_DFL);
    if (ok && launch.tentative) {
        call.repeated = run_pg_ctl(&call, &launch.command) != EXIT_SUCCESS;
        args_free(&launch.command);
        ok = !call.repeated || act(wrap, &call, load_settings, &arena, &launch, &error);
    }

    int status = !ok                        ? -1
                 : launch.command.count > 0 ? run_real(&call, &launch.command, &error)
                                            : EXIT_SUCCESS;
    if (status < 0)
        log_error(&error, "error");
    error_clear(&error);
    args_free(&launch.command);
    call_free(&call);
    arena_free(&arena);
    return status < 0 ? EXIT_FAILURE : status;
}
