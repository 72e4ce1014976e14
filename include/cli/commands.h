/* The commands. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "base/settings.h"
#include "cli/options.h"
#include "service/debian.h"
#include "upgrade/upgrade_options.h"

typedef struct Invocation {
    const char *program; /* argv[0] */
    const char *command; /* its name */
    Options options;
    Settings settings;
    Debian *debian; /* with --cluster */
    Arena arena;
    Error error; /* printed by main() if a command leaves it set */
} Invocation;

/* Each returns the exit status. */
int command_upgrade(Invocation *invocation);
int command_wrap(Invocation *invocation);
int command_plan(Invocation *invocation);
int command_restore(Invocation *invocation);
int command_rehearse(Invocation *invocation);
int command_cutover(Invocation *invocation);
int command_status(Invocation *invocation);
int command_rollback(Invocation *invocation);
int command_standby(Invocation *invocation);

/* For a run that cannot be left to stock pg_upgrade.  "who" names what asks for pg_hoist. */
bool command_read_upgrade(Invocation *invocation, const char *who, bool may_create,
                          UpgradeOptions *upgrade) MUST_CHECK;

/* Opens the cluster that --cluster names, and adds the options that this stands for. */
bool command_take_cluster(Invocation *invocation, Command command, Debian *debian) MUST_CHECK;

/* A variable that names a server must not lead one of pg_hoist's own connections elsewhere. */
void command_ignore_server_variables(void);

/* Each sets the error if it returns false. */
bool command_refuse_root(Invocation *invocation) MUST_CHECK;
bool command_keep_apart(Invocation *invocation, const Cluster *old, const Cluster *new) MUST_CHECK;

/* Adds a hint to the error of a wrong command line, and returns false. */
bool command_hint_help(Invocation *invocation);

/* Appends what the real pg_upgrade says its version is.  False if it cannot be found or run. */
bool command_real_version(Invocation *invocation, Buf *out);

/* Writes a command's result to stdout and frees it.  Returns the exit status. */
int command_print(Invocation *invocation, Buf *text);

#endif
