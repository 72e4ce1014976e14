#include "cli/commands.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "archive/reader.h"
#include "base/file.h"
#include "base/major.h"
#include "base/terminal.h"
#include "cli/configure.h"
#include "restore/load.h"

#define READ_BYTES ((size_t)256 * 1024)

typedef struct Input {
    const char *path; /* NULL for standard input */
    int fd;
    bool seekable;
    Buf consumed; /* from a pipe, for pg_restore to get if the archive goes to it */
} Input;

/* Like read(), but it waits even if whoever made the pipe left it non-blocking. */
static ssize_t read_pipe(int fd, char *buffer)
{
    for (;;) {
        ssize_t length = read(fd, buffer, READ_BYTES);

        if (length >= 0 || (errno != EINTR && errno != EAGAIN))
            return length;
        if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1) < 0 && errno != EINTR)
            return -1;
    }
}

/* After a failed read, pg_restore finds its archive cut short, and says so. */
static void copy_input(const Input *input, int to)
{
    char *buffer = mem_alloc(READ_BYTES, 1);
    bool open = file_write_all(to, input->consumed.data, input->consumed.length);
    ssize_t length;

    while (open && (length = read_pipe(input->fd, buffer)) > 0)
        open = file_write_all(to, buffer, (size_t)length);
    free(buffer);
}

/* What has been read from a pipe cannot be put back, so a child writes it, and the rest, anew. */
static bool replace_stdin(const Input *input)
{
    int ends[2];

    if (pipe(ends) != 0)
        return false;

    pid_t feeder = fork();
    if (feeder == 0) {
        close(ends[0]);
        close(STDOUT_FILENO);
        close(STDERR_FILENO);
        copy_input(input, ends[1]);
        _exit(EXIT_SUCCESS);
    }
    close(ends[1]);
    return feeder > 0 && dup2(ends[0], STDIN_FILENO) >= 0 && close(ends[0]) == 0;
}

/* Becomes pg_restore, or returns with an error. */
static int hand_over(Invocation *invocation, const Input *input, const char *reason)
{
    const Args *passed = &invocation->options.passed;
    const char *operand = NULL;
    Args arguments = {0};
    bool replaced = input->consumed.length > 0;

    log_line("this goes to stock pg_restore, because %s", reason);
    args_add(&arguments, "pg_restore");
    vec_each (word, passed)
        if (replaced && text_is(*word, input->path))
            operand = *word;
    vec_each (word, passed)
        if (*word != operand)
            args_add(&arguments, *word);

    /* pg_restore refuses to read standard input in parallel. */
    if (invocation->options.values[OPTION_JOBS] != NULL && (replaced || input->path == NULL) &&
        invocation->options.operands.count <= 1)
        args_add(&arguments, "--jobs=1");
    if (!replaced || replace_stdin(input)) {
        (void)signal(SIGPIPE, SIG_DFL);
        execvp(arguments.items[0], arguments.items);
    }
    error_file(&invocation->error, "run", "pg_restore");
    error_hint(&invocation->error, "pg_restore is looked for in PATH.");
    args_free(&arguments);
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

static ReadStatus read_contents(Input *input, ArchiveReader *reader)
{
    struct stat status;

    input->fd = input->path ? open(input->path, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    if (input->fd < 0 || fstat(input->fd, &status) != 0) {
        error_set(&reader->error, "%s", strerror(errno));
        return READ_DAMAGED;
    }
    if (!S_ISREG(status.st_mode) && !S_ISFIFO(status.st_mode) && !S_ISSOCK(status.st_mode)) {
        error_set(&reader->error, "it is neither a file nor a pipe");
        return READ_UNSUPPORTED;
    }
    input->seekable = S_ISREG(status.st_mode);

    char *buffer = mem_alloc(READ_BYTES, 1);
    for (off_t offset = 0; reader->status == READ_MORE;) {
        ssize_t length = input->seekable ? pread(input->fd, buffer, READ_BYTES, offset)
                                         : read_pipe(input->fd, buffer);

        if (length < 0) {
            error_set(&reader->error, "%s", strerror(errno));
            reader->status = READ_DAMAGED;
        }
        if (length <= 0)
            break;
        offset += length;
        if (!input->seekable)
            buf_add(&input->consumed, buffer, (size_t)length);
        reader_feed(reader, buffer, (size_t)length);
    }
    free(buffer);
    return reader_finish(reader);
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
    } else if (major_find(target.version / 10000) == NULL) {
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

    ReadStatus result = read_contents(&input, &reader);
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
