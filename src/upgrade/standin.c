#include "upgrade/standin.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "upgrade/channel.h"
#include "upgrade/site.h"
#include "upgrade/sync.h"
#include "upgrade/wrapped.h"

/* Each of these either fills in a command to become, or does the call's work itself. */

static bool ask_parent(const Wrap *wrap, const Call *call, Args *command, Error *error)
{
    Args reply = {0};
    bool ok = channel_ask(wrap->run_directory, wrap->is_old, call, &reply, error);

    if (!ok && call->type == CALL_STOP) {
        call_real_arguments(call, wrap->bindir, command);
        ok = true;
    } else if (ok && text_is(reply.items[0], "exec")) {
        args_add_all(command, reply.items + 1);
    } else if (ok) {
        (void)!file_write_all(STDERR_FILENO, reply.items[2], strlen(reply.items[2]));
        ok = text_is(reply.items[1], "0");
    }
    args_free(&reply);
    return ok;
}

static bool act_alone(const Wrap *wrap, const Call *call, const Settings *settings, Args *command,
                      Error *error)
{
    if (call->type == CALL_START)
        return wrapped_start(wrap, call, settings, command, error);

    int version = bindir_version(wrap->bindir);
    const Major *major = major_find(version / 10000);
    if (major != NULL)
        return wrapped_serve(wrap, call, major, settings, error);
    log_line("this goes to stock %s, because PostgreSQL %d is not accelerated",
             call->arguments.items[0], version / 10000);
    call_real_arguments(call, wrap->bindir, command);
    return true;
}

static bool act(const Wrap *wrap, const Call *call, SettingsLoader *load_settings, Arena *arena,
                Args *command, Error *error)
{
    Settings settings = {.shortcuts = !wrap->stock_sync};
    bool has_parent = wrap->run_directory != NULL;

    if (call->type == CALL_SYNC) {
        if ((has_parent || load_settings(&settings, arena, error)) && settings.shortcuts &&
            sync_cluster(call->datadir))
            return true;
    } else if (has_parent) {
        /* After the last restore the parent has no more say, and so cannot fail the run. */
        if (call->type != CALL_OTHER && !site_is_restored(wrap->run_directory))
            return ask_parent(wrap, call, command, error);
    } else if (wrapped_takes(wrap, call)) {
        return load_settings(&settings, arena, error) &&
               act_alone(wrap, call, &settings, command, error);
    }
    call_real_arguments(call, wrap->bindir, command);
    return true;
}

int standin_main(const Wrap *wrap, char *const *arguments, SettingsLoader *load_settings)
{
    Arena arena = {0};
    Args command = {0};
    Error error = {0};
    Call call;

    call_parse(&call, arguments, getenv("PGOPTIONS"));

    bool ok = act(wrap, &call, load_settings, &arena, &command, &error);
    if (ok && command.count > 0) {
        (void)signal(SIGPIPE, SIG_DFL);
        execv(command.items[0], command.items);
        ok = error_file(&error, "run", command.items[0]);
    }
    if (!ok)
        error_print(&error, "error");
    error_clear(&error);
    args_free(&command);
    call_free(&call);
    arena_free(&arena);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
