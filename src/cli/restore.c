#include "cli/commands.h"

#include <stdlib.h>
#include <unistd.h>

#include "archive/reader.h"
#include "base/major.h"
#include "base/terminal.h"
#include "cli/configure.h"
#include "restore/hand_over.h"
#include "restore/load.h"

static int hand_over(Invocation *invocation, const Input *input, const char *reason)
{
    const Options *options = &invocation->options;

    hand_over_to_stock(input, &options->passed,
                       options->values[OPTION_JOBS] != NULL && options->operands.count <= 1, reason,
                       &invocation->error);
    return EXIT_FAILURE;
}

/* Returns why the options are for pg_restore to act on, or to complain of; or NULL. */
static const char *read_options(Invocation *invocation, LoadSpec *spec)
{
    static const char *const sections[] = {[SECTION_PRE_DATA] = "pre-data",
                                           [SECTION_DATA] = "data",
                                           [SECTION_POST_DATA] = "post-data"};
    const Options *options = &invocation->options;
    const char *const *values = options->values;
    Selection *selection = &spec->selection;
    const char *format = values[OPTION_FORMAT];
    uint64_t jobs = 1;

    *selection = (Selection){.create = values[OPTION_CREATE],
                             .clean = values[OPTION_CLEAN],
                             .if_exists = values[OPTION_IF_EXISTS],
                             .schema_only = values[OPTION_SCHEMA_ONLY],
                             .data_only = values[OPTION_DATA_ONLY],
                             .no_owner = values[OPTION_NO_OWNER],
                             .no_privileges = values[OPTION_NO_PRIVILEGES],
                             .no_comments = values[OPTION_NO_COMMENTS],
                             .no_tablespaces = values[OPTION_NO_TABLESPACES]};
    spec->role = values[OPTION_ROLE];
    spec->exit_on_error = values[OPTION_EXIT_ON_ERROR];
    spec->verbose = values[OPTION_VERBOSE];
    if (error_is_set(&options->problem))
        return arena_format(&invocation->arena, "of its options: %s",
                            options->problem.message.data);
    vec_each (name, &options->sections) {
        unsigned section = SECTION_PRE_DATA;

        while (section <= SECTION_POST_DATA && !text_is(*name, sections[section]))
            section++;
        if (section > SECTION_POST_DATA)
            return "a section is unknown";
        selection->sections |= 1U << section;
    }
    if (values[OPTION_DBNAME] == NULL)
        return "no database is given";
    if (format != NULL && format[0] != 'c' && format[0] != 'C')
        return "the format is not the custom one";
    if (options->operands.count > 1 ||
        (selection->data_only && (selection->schema_only || selection->clean)) ||
        (selection->if_exists && !selection->clean) ||
        (values[OPTION_JOBS] &&
         (!span_to_uint(span_of(values[OPTION_JOBS]), INT32_MAX, &jobs) || jobs == 0)))
        return "its options do not fit together";
    return NULL;
}

static int restore_archive(Invocation *invocation, Input *input, LoadSpec spec)
{
    const char *const *values = invocation->options.values;
    const char *refusal = load_refusal(spec.archive);
    Endpoint endpoint = {.host = values[OPTION_HOST],
                         .port = values[OPTION_PORT],
                         .user = values[OPTION_USERNAME],
                         .conninfo = values[OPTION_DBNAME]};
    Prompt prompt = values[OPTION_PROMPT] == NULL                ? PROMPT_IF_NEEDED
                    : text_is(values[OPTION_PROMPT], "password") ? PROMPT_ALWAYS
                                                                 : PROMPT_NEVER;
    Target target;
    int status = EXIT_FAILURE;

    if (refusal != NULL)
        return hand_over(invocation, input, refusal);
    if (!target_open(&target, endpoint, prompt, spec.role, spec.archive, &invocation->error)) {
        status = EXIT_FAILURE;
    } else if (!major_is_accelerated(target.major)) {
        status =
            hand_over(invocation, input, "the server's version is not one that is accelerated");
    } else {
        buf_free(&input->consumed);
        spec.target = &target;
        spec.input = input->fd;
        spec.seekable = input->seekable;
        status = load_run(&spec);
    }
    target_free(&target);
    return status;
}

int command_restore(Invocation *invocation)
{
    const Options *options = &invocation->options;
    Input input = {.path = options->operands.count > 0 ? options->operands.items[0] : NULL};
    ArchiveReader reader = {0};
    LoadSpec spec = {0};
    Settings *settings = &invocation->settings;
    int status = EXIT_FAILURE;

    const char *refusal = read_options(invocation, &spec);
    if (refusal != NULL)
        return hand_over(invocation, &input, refusal);
    if (!configure(settings, options, &invocation->arena, &invocation->error))
        return EXIT_FAILURE;

    /* Tables that exist may have foreign keys, which pg_restore satisfies by its order alone. */
    bool adds_rows =
        spec.selection.data_only ||
        (spec.selection.sections != 0 && !(spec.selection.sections & 1U << SECTION_PRE_DATA));
    if (adds_rows && options->values[OPTION_JOBS] == NULL)
        settings->jobs = 1;

    /* pg_restore is silent, and scripts may take any output for trouble. */
    if (settings->progress == PROGRESS_AUTO && !terminal_is_capable(STDERR_FILENO))
        settings->progress = PROGRESS_OFF;
    settings->report = NULL;
    spec.settings = settings;

    ReadStatus result = input_read_contents(&input, &reader);
    if (result == READ_UNSUPPORTED) {
        status = hand_over(
            invocation, &input,
            arena_format(&invocation->arena, "of its archive: %s", reader.error.message.data));
    } else if (result == READ_DAMAGED) {
        error_set(&invocation->error, "could not read archive \"%s\": %s",
                  input.path ? input.path : "(standard input)", reader.error.message.data);
    } else {
        spec.archive = reader.archive;
        spec.first_data = buf_span(&reader.pending);
        status = restore_archive(invocation, &input, spec);
    }
    buf_free(&input.consumed);
    reader_free(&reader);
    return status;
}
