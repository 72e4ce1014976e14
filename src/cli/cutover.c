#include "cli/commands.h"

#include <stdlib.h>

#include "cutover/cutover.h"

int command_cutover(Invocation *invocation)
{
    const char *const *values = invocation->options.values;
    CutoverSpec spec = {.upgrade.settings = invocation->settings,
                        .rehearse = values[OPTION_NO_REHEARSAL] == NULL};
    int status = EXIT_FAILURE;

    /* A configured stage would be one that nobody has asked for. */
    if (!spec.rehearse && values[OPTION_STAGE] == NULL)
        spec.upgrade.settings.stage = NULL;
    spec.upgrade.settings.carry_statistics = true;
    if (command_refuse_root(invocation, "cutover") &&
        command_describe_upgrade(invocation, "\"cutover\"", &spec.upgrade)) {
        /* A variable that names a server must not lead a connection elsewhere. */
        unsetenv("PGHOSTADDR");
        unsetenv("PGSERVICE");
        status = cutover_run(&spec);
    }
    args_free(&spec.upgrade.arguments);
    return status;
}
