#include "upgrade/run_context.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/tree.h"
#include "cluster/datadir.h"
#include "config/config_store.h"
#include "io/private_directory.h"
#include "server/postmaster.h"
#include "server/server_settings.h"
#include "server/trial.h"
#include "upgrade/start_lock.h"

#define ACCEPTED_MARK "accepted"
#define OUTPUT_DIRECTORY "pg_upgrade_output.d"

bool run_context_open(RunContext *context, Error *error)
{
    Arena *arena = &context->arena;

    /* File times and time() may read different clocks, a tick apart. */
    context->started = time(NULL) - 1;
    context->locks[0] = context->locks[1] = -1;
    if (context->old.datadir != NULL && context->new.datadir != NULL) {
        bool same = text_is(path_resolve(arena, context->old.datadir),
                            path_resolve(arena, context->new.datadir));

        if ((!context->supervised &&
             !datadir_lock(context->old.datadir, 0, &context->locks[0], error)) ||
            (!same && !datadir_lock(context->new.datadir, 0, &context->locks[1], error)))
            return false;
        if (context->record.mark == NULL)
            record_prepare(&context->record, context->old.datadir, context->transfer, arena);
        run_context_list_tablespace_directories(context, &context->earlier_tablespace_directories);
        (void)!file_list(path_join(arena, context->new.datadir, OUTPUT_DIRECTORY),
                         &context->earlier_logs);
    }

    const char *run = private_directory_create(arena, error);
    if (run == NULL)
        return false;
    context->run_directory = run;
    context->old_standins = path_join(arena, run, "old");
    context->new_standins = path_join(arena, run, "new");
    context->old_socket_directory = path_join(arena, run, "s");
    context->old_socket_link = arena_format(
        arena, "%s/.s.PGSQL.%d", context->socket_directory ? context->socket_directory : run,
        context->old_port);
    context->stock_socket_directory = context->socket_directory;
    if (context->stock_socket_directory == NULL)
        context->stock_socket_directory = path_resolve(arena, ".");
    if (context->stock_socket_directory == NULL)
        context->stock_socket_directory = ".";
    return true;
}

void run_context_close(RunContext *context)
{
    for (size_t i = 0; i < lengthof(context->locks); i++)
        if (context->locks[i] >= 0)
            close(context->locks[i]);
    args_free(&context->earlier_tablespace_directories);
    args_free(&context->earlier_logs);
    arena_free(&context->arena);
}

void run_context_hide_paths(const RunContext *context, Span text, Buf *out)
{
    const char *const pairs[][2] = {
        {context->old_standins, context->old.bindir},
        {context->new_standins, context->new.bindir},
        {context->old_socket_directory, context->stock_socket_directory},
        {context->run_directory, context->stock_socket_directory},
    };
    Buf current = {0};

    buf_add_span(&current, text);
    for (size_t i = 0; i < lengthof(pairs); i++) {
        Buf next = {0};

        if (pairs[i][0] == NULL || pairs[i][1] == NULL)
            continue;
        buf_add_replacing(&next, buf_span(&current), pairs[i][0], pairs[i][1]);
        buf_free(&current);
        current = next;
    }
    buf_add_span(out, buf_span(&current));
    buf_free(&current);
}

bool run_context_record(RunContext *context, RecordStep step, Error *error)
{
    return record_write(&context->record, step, context->old.datadir, context->new.datadir,
                        &context->arena, error);
}

/*
 * Only the clusters' owner can open these servers' sockets.  The new superuser has no password
 * until the roles are restored, and a password file may name the old server by its usual port.
 *
 * The new cluster may have production's configuration.  What its server says must reach
 * pg_upgrade's log, and a live old server must keep its pid file and its memory.
 */
bool run_context_server_options(const RunContext *context, Buf *old, Buf *new, Error *error)
{
    char *rules = mem_format("%s/pg_hba.conf", context->run_directory);
    bool ok = file_replace(rules, span_of("local all all trust\n"), 0600, error);

    buf_format(old, "-c hba_file=%s", rules);
    buf_format(new, SERVER_NO_ARCHIVING " %s -c external_pid_file=%s/external.pid -c %s ",
               old->data, context->run_directory, context->record.mark);
    server_settings_undo_production(context->major, new);
    if ((context->copy_config || context->supervised) &&
        postmaster_is_running(context->old.datadir))
        buf_add_text(new, " -c shared_buffers=128MB -c huge_pages=off");
    free(rules);
    return ok;
}

bool run_context_has_started_old(const RunContext *context)
{
    char *path = mem_format("%s/postmaster.opts", context->old.datadir);
    struct stat options;
    bool started = postmaster_is_running(context->old.datadir) ||
                   (stat(path, &options) == 0 && options.st_mtime >= context->started);

    free(path);
    return started;
}

void run_context_mark_accepted(const RunContext *context)
{
    char *path = mem_format("%s/" ACCEPTED_MARK, context->run_directory);

    file_append(path, span_of(""));
    free(path);
}

static bool lies_in(Arena *arena, const char *path, const char *directory)
{
    const char *resolved = path_resolve(arena, directory);

    return resolved != NULL &&
           text_starts_with(path_resolve(arena, path), arena_format(arena, "%s/", resolved));
}

static bool is_servers_own(const char *datadir, const char *name)
{
    static const char *const patterns[] = {"log",   "lost+found", "*.conf",     "conf.d",
                                           "*.crt", "*.key",      "pg_hoist.*", OUTPUT_DIRECTORY};

    for (size_t i = 0; i < lengthof(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return datadir_is_servers_own(name) || config_store_has_made(datadir, name);
}

bool run_context_new_holds_other_files(const RunContext *context)
{
    Arena arena = {0};
    const char *tablespaces = path_join(&arena, context->old.datadir, "pg_tblspc");
    Args links = {0};
    Args names = {0};
    bool found =
        !file_list(context->new.datadir, &names) ||
        lies_in(&arena, path_join(&arena, context->old.datadir, "base"), context->new.datadir) ||
        lies_in(&arena, path_join(&arena, context->old.datadir, "pg_wal"), context->new.datadir);

    vec_each (name, &names)
        found |= !is_servers_own(context->new.datadir, *name);
    (void)!file_list(tablespaces, &links);
    vec_each (link, &links)
        found |= lies_in(&arena, path_join(&arena, tablespaces, *link), context->new.datadir);
    args_free(&links);
    args_free(&names);
    arena_free(&arena);
    return found;
}

void run_context_remove_socket_link(const RunContext *context)
{
    char target[PATH_MAX] = "";

    if (readlink(context->old_socket_link, target, sizeof(target) - 1) > 0 &&
        text_starts_with(target, context->old_socket_directory))
        unlink(context->old_socket_link);
}

void run_context_list_tablespace_directories(const RunContext *context, Args *out)
{
    datadir_list_tablespaces(context->old.datadir,
                             context->major ? context->major : datadir_major(context->new.datadir),
                             out);
}

const char *run_context_log_directory(const RunContext *context, Arena *arena)
{
    const char *root = path_join(arena, context->new.datadir, OUTPUT_DIRECTORY);
    const char *found = NULL;
    Args runs = {0};

    (void)!file_list(root, &runs);
    vec_each (run, &runs)
        if (!args_contain(&context->earlier_logs, *run))
            found = arena_format(arena, "%s/%s/log", root, *run);
    args_free(&runs);
    return found;
}

static void hide_paths_in_file(const RunContext *context, const char *path)
{
    struct stat status;
    Error error = {0};
    Buf text = {0};
    Buf hidden = {0};

    if (stat(path, &status) == 0 && file_read(path, &text) &&
        memmem(buf_text(&text), text.length, context->run_directory,
               strlen(context->run_directory))) {
        run_context_hide_paths(context, buf_span(&text), &hidden);
        (void)!file_replace(path, buf_span(&hidden), status.st_mode & 0777, &error);
    }
    error_clear(&error);
    buf_free(&text);
    buf_free(&hidden);
}

bool run_context_clean_up(const RunContext *context)
{
    Arena arena = {0};
    Args logs = {0};
    bool stopped = true;

    if (context->old.datadir != NULL && context->new.datadir != NULL) {
        const char *log_directory = run_context_log_directory(context, &arena);

        if (context->record.mark != NULL)
            start_lock_release(context->old.datadir, context->record.mark);
        stopped = postmaster_stop_both(context->old.datadir, context->new.datadir,
                                       file_exists_in(context->run_directory, ACCEPTED_MARK),
                                       context->started);
        hide_paths_in_file(context, path_join(&arena, context->old.datadir, "postmaster.opts"));
        hide_paths_in_file(context, path_join(&arena, context->new.datadir, "postmaster.opts"));
        if (log_directory != NULL && file_list(log_directory, &logs))
            vec_each (log, &logs)
                hide_paths_in_file(context, path_join(&arena, log_directory, *log));
    }
    run_context_remove_socket_link(context);
    trial_clean_up(context->run_directory, context->started);
    tree_remove(context->run_directory);
    args_free(&logs);
    arena_free(&arena);
    return stopped;
}
