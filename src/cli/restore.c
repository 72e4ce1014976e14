#include "cli/commands.h"

#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/terminal.h"
#include "cli/configure.h"
#include "cli/restore_options.h"
#include "report/report_file.h"
#include "restore/hand_over.h"
#include "restore/listing.h"
#include "restore/stock.h"

typedef struct Restore {
    Invocation *invocation;
    RestoreOptions options;
    Input input;
    ArchiveReader reader;
    Target target;
    Stock stock;
    IndexVec listed;
} Restore;

static bool find_stock(Restore *restore, bool listing)
{
    StockNeeds needs = {restore->input.dump_major, restore->options.feature, listing};

    return restore->stock.program != NULL ||
           stock_find_pg_restore(&restore->stock, &restore->invocation->arena, needs,
                                 &restore->invocation->error);
}

static int hand_over(Restore *restore, const char *reason)
{
    Invocation *invocation = restore->invocation;
    const Options *options = &invocation->options;

    if (!find_stock(restore, false))
        return EXIT_FAILURE;

    HandOver spec = {.program = restore->stock.program,
                     .input = &restore->input,
                     .passed = &options->passed,
                     .has_jobs =
                         options->values[OPTION_JOBS] != NULL && options->operands.count <= 1,
                     .reason = reason,
                     .database = restore->target.database ? restore->target.database : "",
                     .settings = &invocation->settings};
    return hand_over_to_stock(&spec, &invocation->error);
}

/* Returns why the server is for pg_restore, as a clause; or NULL. */
static const char *refuse_target(const LoadSpec *spec)
{
    if (!major_is_accelerated(spec->target->major))
        return "the server's version is not one that is accelerated";

    /*
     * In these cases pg_restore loads a table even if it may not disable its triggers, and stops
     * using the role.
     */
    if (spec->disable_triggers && (!spec->target->is_superuser || spec->role != NULL))
        return "option \"--disable-triggers\" is not accelerated with a role, or for a user who is no superuser";
    return NULL;
}

static int restore_archive(Restore *restore)
{
    const char *const *values = restore->invocation->options.values;
    LoadSpec *spec = &restore->options.spec;
    const char *refusal = load_refusal(spec);
    Endpoint endpoint = {.host = values[OPTION_HOST],
                         .port = values[OPTION_PORT],
                         .user = values[OPTION_USERNAME],
                         .conninfo = values[OPTION_DBNAME]};
    Prompt prompt = values[OPTION_PROMPT] == NULL                ? PROMPT_IF_NEEDED
                    : text_is(values[OPTION_PROMPT], "password") ? PROMPT_ALWAYS
                                                                 : PROMPT_NEVER;

    if (!text_is_empty(values[OPTION_FORMAT]) &&
        tolower((unsigned char)values[OPTION_FORMAT][0]) != (spec->archive->directory ? 'd' : 'c'))
        refusal = "the archive is not in the format that is given";
    if (refusal != NULL)
        return hand_over(restore, refusal);
    if (!target_open(&restore->target, endpoint, prompt, spec->role, spec->archive,
                     &restore->invocation->error))
        return EXIT_FAILURE;
    spec->target = &restore->target;
    if ((refusal = refuse_target(spec)) != NULL)
        return hand_over(restore, refusal);
    if (restore->options.needs_listing) {
        if (!find_stock(restore, true))
            return EXIT_FAILURE;
        if (!restore->stock.can_list)
            return hand_over(restore, "its release does not list all that a selection restores");
        if (!listing_run(restore->stock.program, &restore->options.selecting, &restore->input,
                         &restore->listed, &restore->invocation->error))
            return EXIT_FAILURE;
        spec->selection.listed = &restore->listed;
    }
    buf_free(&restore->input.consumed);
    spec->input = restore->input.fd;
    spec->seekable = restore->input.seekable;
    return load_run(spec);
}

static bool read_settings(Invocation *invocation, LoadSpec *spec)
{
    Settings *settings = &invocation->settings;
    const char *report = settings->report;
    unsigned sections = spec->selection.sections;
    bool ok = configure(settings, &invocation->options, &invocation->arena, &invocation->error);

    /* Tables that exist may have foreign keys, which pg_restore satisfies by its order alone. */
    if ((spec->no_schema || (sections != 0 && !(sections & 1U << SECTION_PRE_DATA))) &&
        invocation->options.values[OPTION_JOBS] == NULL)
        settings->jobs = 1;

    /* pg_restore is silent, and scripts may take any output for trouble. */
    if (settings->progress == PROGRESS_AUTO && !terminal_is_capable(STDERR_FILENO))
        settings->progress = PROGRESS_OFF;

    /* The file that a setting names is an upgrade's report, which must not be overwritten. */
    settings->report = report;
    spec->settings = settings;
    return ok;
}

static int run(Restore *restore)
{
    Invocation *invocation = restore->invocation;
    RestoreOptions *options = &restore->options;
    ArchiveReader *reader = &restore->reader;

    if (options->wrong)
        return hand_over(restore, options->refusal);
    if (options->refusal == NULL && !read_settings(invocation, &options->spec))
        return EXIT_FAILURE;

    /* Even a hand-over needs to know the archive's version. */
    ReadStatus result = input_read_contents(&restore->input, reader);
    if (options->refusal != NULL)
        return hand_over(restore, options->refusal);
    if (result == READ_UNSUPPORTED && restore->input.path != NULL &&
        text_is(path_name(restore->input.path), "toc.dat")) {
        error_set(&invocation->error, "\"%s\" is only a part of an archive", restore->input.path);
        error_hint(&invocation->error, "Name its directory.");
        return EXIT_FAILURE;
    }
    if (result == READ_UNSUPPORTED)
        return hand_over(restore, arena_format(&invocation->arena, "of its archive: %s",
                                               reader->error.message.data));
    if (result == READ_DAMAGED) {
        error_set(&invocation->error, "could not read archive \"%s\": %s",
                  restore->input.path ? restore->input.path : "(standard input)",
                  reader->error.message.data);
        return EXIT_FAILURE;
    }
    options->spec.archive = reader->archive;
    options->spec.first_data = buf_span(&reader->pending);
    return restore_archive(restore);
}

static bool is_within(Arena *arena, const char *path, const char *input)
{
    const char *resolved = path_resolve(arena, input);

    return resolved != NULL && path_below(path, resolved) != NULL;
}

/*
 * If the user forgets the value of --report, the next argument is taken for it.  That may be an
 * archive or a list, which must not be overwritten.
 */
static bool check_report_file(Restore *restore, const char *report)
{
    Arena *arena = &restore->invocation->arena;
    const char *directory = path_resolve(arena, path_directory(arena, report));
    const char *path = directory ? path_join(arena, directory, path_name(report)) : report;
    ArchiveReader reader = {0};

    if (file_size(path) > 0)
        reader_read_file(&reader, path);

    bool harms = reader_dump_major(&reader) != 0 ||
                 (restore->input.path != NULL && is_within(arena, path, restore->input.path));
    reader_free(&reader);
    vec_each (given, &restore->invocation->options.given)
        if (given->option->id == OPTION_FILTER || text_is(given->option->name, "use-list"))
            harms |= is_within(arena, path, given->value);
    return !harms ||
           error_set(&restore->invocation->error,
                     "the report \"%s\" would be written into an archive or a list", report);
}

int command_restore(Invocation *invocation)
{
    const Options *options = &invocation->options;
    const char *report = options->values[OPTION_REPORT];
    Restore restore = {.invocation = invocation,
                       .input.path =
                           options->operands.count > 0 ? options->operands.items[0] : NULL};

    invocation->settings.report =
        text_is_empty(report) ? NULL : path_absolute(&invocation->arena, report);
    restore_options_read(&restore.options, options, &invocation->arena);

    /* No earlier "ok" may outlast a wait for the archive or for a password. */
    int status = EXIT_FAILURE;
    if ((invocation->settings.report == NULL ||
         check_report_file(&restore, invocation->settings.report)) &&
        report_mark_unfinished(&invocation->settings, &invocation->error)) {
        status = run(&restore);
        if (error_is_set(&invocation->error))
            report_refusal(&invocation->settings, &invocation->error);
    }
    args_free(&restore.options.selecting);
    buf_free(&restore.input.consumed);
    reader_free(&restore.reader);
    target_free(&restore.target);
    free(restore.listed.items);
    return status;
}
