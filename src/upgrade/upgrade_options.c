#include "upgrade/upgrade_options.h"

#include <stddef.h>

void upgrade_options_set_superuser(UpgradeOptions *options, const char *superuser)
{
    if (options->new.endpoint.user == NULL)
        options->old.endpoint.user = options->new.endpoint.user = superuser;
    options->superuser = options->new.endpoint.user;
}

bool upgrade_options_keep_statistics(const UpgradeOptions *options)
{
    return major_has(options->major, FEATURE_STATISTICS_TRANSFER)
               ? !options->no_statistics
               : options->settings.carry_statistics;
}
