#include "upgrade/run_context.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "base/signals.h"
#include "base/tree.h"
#include "cluster/bindir.h"
#include "cluster/datadir.h"
#include "io/private_directory.h"
#include "server/postmaster.h"
#include "server/private_server.h"
#include "standin/channel.h"
#include "upgrade/start_lock.h"

#define ACCEPTED_MARK "accepted"
#define OUTPUT_DIRECTORY "pg_upgrade_output.d"

void run_context_hide_paths(const RunContext *context, Span text, Buf *out)
{
    const char *const pairs[][2] = {
        {context->old_standins, context->options->old.bindir},
        {context->new_standins, context->options->new.bindir},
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

bool run_context_record(const RunContext *context, RecordStep step, Error *error)
{
    return record_write(context->record, step, context->options->old.datadir,
                        context->options->new.datadir, &context->report->arena, error);
}

bool run_context_has_started_old(const RunContext *context)
{
    char *path = mem_format("%s/postmaster.opts", context->options->old.datadir);
    struct stat options;
    bool started = postmaster_is_running(context->options->old.datadir) ||
                   (stat(path, &options) == 0 && options.st_mtime >= context->started);

    free(path);
    return started;
}

bool run_context_may_ask_old(const RunContext *context)
{
    const Cluster *old = &context->options->old;

    return context->status >= 0 && context->signal_number == 0 &&
           run_context_has_started_old(context) &&
           datadir_major(old->datadir) == bindir_major(old->bindir);
}

void run_context_mark_accepted(const RunContext *context)
{
    char *path = mem_format("%s/" ACCEPTED_MARK, context->run_directory);

    file_append(path, span_of(""));
    free(path);
}

void run_context_remove_socket_link(const RunContext *context)
{
    char target[PATH_MAX] = "";

    if (readlink(context->old_socket_link, target, sizeof(target) - 1) > 0 &&
        text_starts_with(target, context->old_socket_directory))
        unlink(context->old_socket_link);
}

const char *run_context_log_directory(const RunContext *context, Arena *arena)
{
    const char *root = path_join(arena, context->options->new.datadir, OUTPUT_DIRECTORY);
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
        (void)!file_replace_durably(path, buf_span(&hidden), status.st_mode & 0777, &error);
    }
    error_clear(&error);
    buf_free(&text);
    buf_free(&hidden);
}

static bool has_clusters(const RunContext *context)
{
    return context->options->old.datadir != NULL && context->options->new.datadir != NULL;
}

/* Nobody else would record the end of a --swap that has outlived pg_hoist. */
static void record_finished_swap(const RunContext *context, Arena *arena)
{
    const char *new = context->options->new.datadir;
    Error unheard = {0};
    Record record;

    if (file_exists_in(context->run_directory, RUN_FINISHED_MARK) &&
        record_read(&record, new, arena, &unheard) && record.step == RECORD_RESTORED &&
        record_has_last_start(&record, new))
        (void)!record_write(&record, RECORD_UPGRADED, context->options->old.datadir, new, arena,
                            &unheard);
    error_clear(&unheard);
}

static bool clean_up(const void *opaque)
{
    const RunContext *context = opaque;
    const char *old = context->options->old.datadir;
    const char *new = context->options->new.datadir;
    Arena arena = {0};
    Args logs = {0};
    bool stopped = true;

    if (context->record != NULL) {
        record_finished_swap(context, &arena);
        start_lock_release(old, context->record->mark);
    }
    private_server_clean_up(context->run_directory);
    if (has_clusters(context)) {
        const char *log_directory = run_context_log_directory(context, &arena);

        stopped = postmaster_stop_both(
            old, new, file_exists_in(context->run_directory, ACCEPTED_MARK), context->started);
        hide_paths_in_file(context, path_join(&arena, old, "postmaster.opts"));
        hide_paths_in_file(context, path_join(&arena, new, "postmaster.opts"));
        if (log_directory != NULL && file_list(log_directory, &logs))
            vec_each (log, &logs)
                hide_paths_in_file(context, path_join(&arena, log_directory, *log));
    }
    run_context_remove_socket_link(context);
    tree_remove(context->run_directory);
    args_free(&logs);
    arena_free(&arena);
    return stopped;
}

/* Interrupting --swap would leave neither cluster usable, so that pg_upgrade may finish. */
static bool is_swapping(const void *opaque)
{
    const RunContext *context = opaque;

    return context->options->transfer == TRANSFER_SWAP &&
           channel_is_retired(context->run_directory);
}

bool run_context_open(RunContext *context)
{
    const UpgradeOptions *options = context->options;
    const char *sockets = options->socket_directory;
    Arena *arena = &context->arena;

    /* File times and time() may read different clocks, a tick apart. */
    context->started = time(NULL) - 1;
    context->status = context->lock = -1;
    if (has_clusters(context)) {
        const char *new = options->new.datadir;

        if (!text_is(path_resolve(arena, options->old.datadir), path_resolve(arena, new)) &&
            !datadir_lock(new, 0, &context->lock, context->error))
            return false;
        (void)!file_list(path_join(arena, new, OUTPUT_DIRECTORY), &context->earlier_logs);
    }

    const char *run = private_directory_create(arena, context->error);
    if (run == NULL)
        return false;
    context->run_directory = run;
    context->old_standins = path_join(arena, run, "old");
    context->new_standins = path_join(arena, run, "new");
    context->old_socket_directory = path_join(arena, run, "s");
    context->old_socket_link =
        arena_format(arena, "%s/.s.PGSQL.%d", sockets ? sockets : run, options->old_port);
    context->stock_socket_directory = sockets ? sockets : path_resolve(arena, ".");
    if (context->stock_socket_directory == NULL)
        context->stock_socket_directory = ".";
    context->guarded = true;
    return guardian_start(&context->guardian, (Duty){clean_up, is_swapping, context},
                          context->error);
}

void run_context_take_signal(RunContext *context)
{
    int number = signals_take();

    if (number == 0 || context->signal_number != 0)
        return;
    context->signal_number = number;
    error_set(context->error, "the upgrade was stopped by signal %d: %s", number,
              strsignal(number));
}

void run_context_succeed(RunContext *context)
{
    if (context->signal_number != 0)
        kill(getpid(), context->signal_number);
    context->signal_number = 0;
    error_clear(context->error);
}

void run_context_clean_up(RunContext *context)
{
    if (context->guarded &&
        !guardian_finish(&context->guardian, context->killed || context->status > 128))
        log_line("warning: a server of this upgrade is still shutting down");
    context->guarded = false;
}

static void hide_paths_in(const RunContext *context, Buf *text)
{
    Buf hidden = {0};

    run_context_hide_paths(context, buf_span(text), &hidden);
    buf_free(text);
    *text = hidden;
}

RunResult run_context_close(RunContext *context)
{
    RunResult result = {.started = context->status >= 0, .refused = context->failed_by_itself};

    run_context_clean_up(context);
    if (error_is_set(context->error)) {
        /* Once pg_upgrade has ended, a signal cannot be the cause. */
        if (!result.started)
            run_context_take_signal(context);
        result.signal_number = context->signal_number;
        result.status = result.signal_number        ? 128 + result.signal_number
                        : context->failed_by_itself ? context->status
                                                    : EXIT_FAILURE;
        hide_paths_in(context, &context->error->message);
        hide_paths_in(context, &context->error->detail);
    }
    if (result.started && has_clusters(context))
        result.logs = run_context_log_directory(context, &context->report->arena);

    /* pg_upgrade may have been stopped in the middle of a line. */
    if (context->killed && context->options->output == NULL)
        (void)!file_write_all(STDERR_FILENO, "\n", 1);
    if (context->lock >= 0)
        close(context->lock);
    args_free(&context->earlier_logs);
    arena_free(&context->arena);
    return result;
}
