/* The one table of options, from which parsing, variables and help all follow. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "base/error.h"
#include "base/settings.h"

typedef enum Command {
    COMMAND_UPGRADE = 1 << 0,
    COMMAND_WRAP = 1 << 1,
    COMMAND_PLAN = 1 << 2,
    COMMAND_REHEARSE = 1 << 3,
    COMMAND_RESTORE = 1 << 4,
    COMMAND_CUTOVER = 1 << 5,
    COMMAND_STATUS = 1 << 6,
    COMMAND_ROLLBACK = 1 << 7,
    COMMAND_STANDBY = 1 << 8,
} Command;

#define COMMANDS_UPGRADING (COMMAND_UPGRADE | COMMAND_CUTOVER)
#define COMMANDS_OF_CLUSTERS (COMMANDS_UPGRADING | COMMAND_REHEARSE)
#define COMMANDS_CONFIGURED (COMMANDS_OF_CLUSTERS | COMMAND_RESTORE)

typedef enum OptionId {
    OPTION_OTHER, /* one that only the stock program needs to understand */
    OPTION_OLD_BINDIR,
    OPTION_NEW_BINDIR,
    OPTION_OLD_DATADIR,
    OPTION_NEW_DATADIR,
    OPTION_OLD_PORT,
    OPTION_SOCKETDIR,
    OPTION_USERNAME,
    OPTION_OLD_OPTIONS,
    OPTION_NEW_OPTIONS,
    OPTION_CHECK,
    OPTION_TRANSFER,
    OPTION_SYNC_METHOD,
    OPTION_NO_SYNC,
    OPTION_SIGNEDNESS,
    OPTION_NO_STATISTICS,
    OPTION_DBNAME,
    OPTION_HOST,
    OPTION_PORT,
    OPTION_PROMPT,
    OPTION_ROLE,
    OPTION_FORMAT,
    OPTION_CREATE,
    OPTION_CLEAN,
    OPTION_IF_EXISTS,
    OPTION_SCHEMA_ONLY,
    OPTION_DATA_ONLY,
    OPTION_SECTION,
    OPTION_NO_OWNER,
    OPTION_NO_PRIVILEGES,
    OPTION_NO_COMMENTS,
    OPTION_NO_TABLESPACES,
    OPTION_NO_ACCESS_METHODS,
    OPTION_SELECTION, /* one that only pg_restore's listing needs to understand */
    OPTION_FILTER,
    OPTION_NO_SCHEMA,
    OPTION_PARTS, /* another of those that came with --no-schema */
    OPTION_DISABLE_TRIGGERS,
    OPTION_SKIP_FAILED_TABLES,
    OPTION_NOT_ACCELERATED,
    OPTION_EXIT_ON_ERROR,
    OPTION_VERBOSE,
    OPTION_JOBS,

    OPTION_INITDB,
    OPTION_COPY_CONFIG,
    OPTION_WALDIR,
    OPTION_CARRY_STATISTICS,
    OPTION_STANDBY_KIT,
    OPTION_KIT,
    OPTION_CLUSTER,
    OPTION_RESTART,
    OPTION_STANDBY_COMMAND,
    OPTION_KEEP_STANDBY,
    OPTION_NO_REHEARSAL,
    OPTION_PAUSE_COMMAND,
    OPTION_STOP_COMMAND,
    OPTION_START_COMMAND,
    OPTION_READY_COMMAND,
    OPTION_RESUME_COMMAND,
    OPTION_RESTART_OLD_COMMAND,
    OPTION_TIMEOUT,
    OPTION_REINDEX,
    OPTION_MAX_OUTAGE,
    OPTION_CONFIG,
    OPTION_PROGRESS,
    OPTION_REPORT,
    OPTION_TRACE,
    OPTION_STAGE,
    OPTION_VERIFY,
    OPTION_NO_SHORTCUTS,
    OPTION_NO_PIPELINE,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_COUNT,
} OptionId;

typedef struct Option {
    OptionId id;
    char letter; /* or 0 */
    const char *name;
    const char *argument; /* its name in the help; NULL if the option takes none */
    const char *variable; /* the stock program's variable for it, or NULL */
    unsigned commands;
    bool own;         /* pg_hoist's: never abbreviated, and never passed on */
    const char *help; /* NULL keeps it out of the help */
} Option;

typedef struct GivenOption {
    const Option *option;
    const char *value;
} GivenOption;

/* Strings point into the argument vector or the environment. */
typedef struct Options {
    const char *values[OPTION_COUNT]; /* the last given; the option's name if it takes no value */
    Args passed;                      /* every word but pg_hoist's own options */
    Args operands;
    VEC(GivenOption) given; /* all that are known, in their order */
    Buf old_options;        /* every -o, as pg_upgrade joins them */
    Buf new_options;        /* every -O */
    Error problem;          /* the first option that is unknown or lacks its value */
} Options;

/* "arguments" starts after the command and ends with NULL. */
void options_parse(Options *options, Command command, char *const *arguments);
Transfer options_transfer(const Options *options);
void options_free(Options *options);

/* The long one, without its dashes. */
const char *options_name(OptionId id);

/* Appends a line for each of the command's options. */
void options_describe(Command command, Buf *out);

#endif
