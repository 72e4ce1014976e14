#include "cli/commands.h"

#include <stdlib.h>

#include "cutover/cutover.h"

int command_cutover(Invocation *invocation)
{
    const char *const *values = invocation->options.values;
    CutoverRequest request = {.rehearse = values[OPTION_NO_REHEARSAL] == NULL,
                              .check_only = values[OPTION_CHECK] != NULL};
    UpgradeOptions options = {.english = true, .outlives_terminal = true};

    if (!command_refuse_root(invocation) ||
        !command_read_upgrade(invocation, "\"cutover\"", true, &options))
        return EXIT_FAILURE;

    /* A configured stage would be one that nobody has asked for. */
    if (!request.rehearse && values[OPTION_STAGE] == NULL)
        options.settings.stage = NULL;
    if (!request.rehearse && options.settings.max_outage > 0) {
        error_set(&invocation->error, "--max-outage cannot be used with --no-rehearsal");
        error_hint(&invocation->error, "The expected outage comes from the rehearsal.");
        return EXIT_FAILURE;
    }
    options.settings.carry_statistics = true;
    command_ignore_server_variables();
    return cutover_run(&options, request);
}
