#include "restore/hand_over.h"

#include <signal.h>
#include <unistd.h>

#include "base/log.h"

void hand_over_to_stock(const Input *input, const Args *passed, bool has_jobs, const char *reason,
                        Error *error)
{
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
    if (has_jobs && (replaced || input->path == NULL))
        args_add(&arguments, "--jobs=1");
    if (!replaced || input_rewind(input)) {
        (void)signal(SIGPIPE, SIG_DFL);
        execvp(arguments.items[0], arguments.items);
    }
    error_file(error, "run", "pg_restore");
    error_hint(error, "pg_restore is looked for in PATH.");
    args_free(&arguments);
}
