#include "upgrade/upgrade_options.h"

#include <stddef.h>

void upgrade_options_set_superuser(UpgradeOptions *options, const char *superuser)
{
    if (options->new.endpoint.user == NULL)
        options->old.endpoint.user = options->new.endpoint.user = superuser;
    options->superuser = options->new.endpoint.user;
}
