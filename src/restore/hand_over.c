#include "restore/hand_over.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "io/process.h"
#include "report/report_file.h"

/* Returns only if it fails. */
static void become_stock(const HandOver *spec, Error *error)
{
    const Input *input = spec->input;
    const char *operand = NULL;
    Args arguments = {0};
    bool replaced = !input->seekable && input->consumed.length > 0;

    args_add(&arguments, spec->program);
    vec_each (word, spec->passed)
        if (replaced && text_is(*word, input->path))
            operand = *word;
    vec_each (word, spec->passed)
        if (*word != operand)
            args_add(&arguments, *word);

    /* pg_restore refuses to read standard input in parallel. */
    if (spec->has_jobs && (replaced || input->path == NULL))
        args_add(&arguments, "--jobs=1");
    if (!replaced || input_rewind(input)) {
        (void)signal(SIGPIPE, SIG_DFL);
        execv(spec->program, arguments.items);
    }
    error_file(error, "run", spec->program);
    args_free(&arguments);
}

/* The child keeps the terminal, for its password prompt, and ends if this process is killed. */
static int wait_for_stock(const HandOver *spec, Error *error)
{
    pid_t child = fork();
    int status = 0;

    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        become_stock(spec, error);
        log_error(error, "error");
        _exit(EXIT_FAILURE);
    }
    while (child < 0 || waitpid(child, &status, 0) < 0) {
        if (child < 0 || errno != EINTR) {
            error_file(error, "run", spec->program);
            return EXIT_FAILURE;
        }
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static int run_with_report(const HandOver *spec, Error *error)
{
    Error failure = {0};
    Report report;
    int status = EXIT_FAILURE;

    if (report_open(&report, spec->settings, error)) {
        DatabaseReport *database = report_add_database(&report, spec->database);

        database->path = "stock";
        database->reason = spec->reason;
        database->restore.start = report_now(&report);
        status = wait_for_stock(spec, error);
        database->restore.end = status == EXIT_SUCCESS ? report_now(&report) : 0;
        if (status != EXIT_SUCCESS)
            process_error(&failure, "pg_restore", status);
        report_write_or_warn(&report, status == EXIT_SUCCESS ? NULL : &failure);
    }
    report_free(&report);
    error_clear(&failure);
    return status;
}

int hand_over_to_stock(const HandOver *spec, Error *error)
{
    log_line("this goes to stock pg_restore, because %s", spec->reason);
    if (spec->settings->report != NULL)
        return run_with_report(spec, error);
    become_stock(spec, error);
    return EXIT_FAILURE;
}
