#include "cli/commands.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/major.h"
#include "cluster/bindir.h"
#include "cluster/wrapdir.h"

int command_wrap(Invocation *invocation)
{
    const Options *options = &invocation->options;
    const char *old = options->values[OPTION_OLD_BINDIR];
    const char *new = options->values[OPTION_NEW_BINDIR];
    Error *error = &invocation->error;

    if ((old == NULL) == (new == NULL) || options->operands.count != 1) {
        error_set(error, "\"wrap\" takes either -B or -b, and one directory to write");
        command_hint_help(invocation);
        return EXIT_FAILURE;
    }

    const char *directory = options->operands.items[0];
    Wrap wrap = {.is_old = old != NULL,
                 .bindir = wrapdir_unwrap(&invocation->arena, old ? old : new)};
    Major version = bindir_major(wrap.bindir);
    if (version == 0) {
        error_set(error, "\"%s\" is not a bin directory of PostgreSQL", wrap.bindir);
        error_detail(error, "Its pg_ctl is missing, or does not tell its version.");
        return EXIT_FAILURE;
    }
    if (!wrapdir_write(directory, &wrap, error))
        return EXIT_FAILURE;
    if (!wrap.is_old && !major_is_accelerated(version))
        log_line(
            "warning: PostgreSQL %s is not accelerated: its upgrades will go to the stock programs",
            major_name(version).text);
    return EXIT_SUCCESS;
}
