/* The command "upgrade": its steps in their order, and what it tells the operator. */
#ifndef UPGRADE_COMMAND_H
#define UPGRADE_COMMAND_H

#include "upgrade/upgrade_options.h"

typedef struct UpgradeRequest {
    bool untouched; /* the command line goes to stock pg_upgrade as it is */
    bool initdb;
    bool check_only;
} UpgradeRequest;

/* Returns the exit status, having printed whatever there is to say. */
int upgrade_command_run(const UpgradeOptions *options, UpgradeRequest request);

#endif
