#include "cli/commands.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"

int command_print(Invocation *invocation, Buf *text)
{
    bool ok =
        file_write_all(STDOUT_FILENO, text->data, text->length) ||
        error_set(&invocation->error, "could not write to standard output: %s", strerror(errno));

    buf_free(text);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

bool command_refuse_root(Invocation *invocation)
{
    if (geteuid() != 0)
        return true;
    error_set(&invocation->error, "\"%s\" cannot be run as root", invocation->command);
    return error_hint(&invocation->error, "Run it as the user who owns the cluster.");
}

bool command_keep_apart(Invocation *invocation, const Cluster *old, const Cluster *new)
{
    const char *old_path = path_resolve(&invocation->arena, old->datadir);

    return old_path == NULL || !text_is(old_path, path_resolve(&invocation->arena, new->datadir)) ||
           error_set(&invocation->error, "-d and -D name the same directory");
}

bool command_hint_help(Invocation *invocation)
{
    return error_hint(&invocation->error, "Try \"pg_hoist %s --help\" for more information.",
                      invocation->command);
}

void command_ignore_server_variables(void)
{
    unsetenv("PGHOSTADDR");
    unsetenv("PGSERVICE");
}
