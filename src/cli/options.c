#include "cli/options.h"

#include <stdlib.h>
#include <string.h>

#define UPGRADE COMMANDS_UPGRADING
#define CUTOVER COMMAND_CUTOVER
#define STANDBY COMMAND_STANDBY
#define STOPPED (COMMAND_STATUS | COMMAND_ROLLBACK | STANDBY)
#define BOTH COMMANDS_OF_CLUSTERS
#define RESTORE COMMAND_RESTORE
#define WRAP COMMAND_WRAP
#define EVERY (~0U)

static const Option table[] = {
    {OPTION_OLD_BINDIR, 'b', "old-bindir", "BINDIR", "PGBINOLD", BOTH | WRAP | STOPPED, false,
     "old cluster's executable directory"},
    {OPTION_NEW_BINDIR, 'B', "new-bindir", "BINDIR", "PGBINNEW", BOTH | WRAP | STOPPED, false,
     "new cluster's executable directory"},
    {OPTION_CHECK, 'c', "check", NULL, NULL, COMMAND_UPGRADE, false,
     "check clusters only, change no data"},
    {OPTION_CHECK, 'c', "check", NULL, NULL, CUTOVER, false,
     "do only what comes before the outage"},
    {OPTION_OLD_DATADIR, 'd', "old-datadir", "DATADIR", "PGDATAOLD", BOTH | STOPPED, false,
     "old cluster's data or configuration directory"},
    {OPTION_NEW_DATADIR, 'D', "new-datadir", "DATADIR", "PGDATANEW", UPGRADE | STOPPED, false,
     "new cluster's data or configuration directory"},
    {OPTION_NEW_DATADIR, 'D', "new-datadir", "DATADIR", NULL, COMMAND_REHEARSE, false,
     "check the room and the file system there"},
    {OPTION_JOBS, 'j', "jobs", "NUM", NULL, BOTH, false,
     "connections over all databases (default: CPUs)"},
    {OPTION_TRANSFER, 'k', "link", NULL, NULL, BOTH, false, "link files instead of copying them"},
    {OPTION_TRANSFER, 'k', "link", NULL, NULL, STANDBY, false,
     "link the standby's files (default)"},
    {OPTION_TRANSFER, 0, "copy", NULL, NULL, STANDBY, false, "copy them"},
    {OPTION_NO_SYNC, 'N', "no-sync", NULL, NULL, UPGRADE, false, "do not wait for the disk"},
    {OPTION_OLD_OPTIONS, 'o', "old-options", "OPTIONS", NULL, UPGRADE | STANDBY, false,
     "options for the old server"},
    {OPTION_NEW_OPTIONS, 'O', "new-options", "OPTIONS", NULL, BOTH, false,
     "options for the new server"},
    {OPTION_OLD_PORT, 'p', "old-port", "PORT", "PGPORTOLD", BOTH, false, "old cluster's port"},
    {OPTION_OTHER, 'P', "new-port", "PORT", NULL, UPGRADE, false, "new cluster's port"},
    {OPTION_OTHER, 'r', "retain", NULL, NULL, UPGRADE, false, "keep dumps and logs after success"},
    {OPTION_SOCKETDIR, 's', "socketdir", "DIR", "PGSOCKETDIR", UPGRADE, false,
     "socket directory (default: a private one)"},
    {OPTION_SOCKETDIR, 's', "socketdir", "DIR", "PGSOCKETDIR", COMMAND_REHEARSE, false,
     "live server's socket directory"},
    {OPTION_USERNAME, 'U', "username", "NAME", NULL, BOTH | STANDBY, false, "cluster superuser"},
    {OPTION_VERBOSE, 'v', "verbose", NULL, NULL, UPGRADE, false, "verbose logging"},
    {OPTION_TRANSFER, 0, "clone", NULL, NULL, BOTH, false, "clone files instead of copying them"},
    {OPTION_TRANSFER, 0, "copy", NULL, NULL, BOTH, false, "copy files (default)"},
    {OPTION_TRANSFER, 0, "copy-file-range", NULL, NULL, BOTH, false,
     "copy files with copy_file_range (17 and later)"},
    {OPTION_TRANSFER, 0, "swap", NULL, NULL, BOTH, false, "move the data directories (from 18)"},
    {OPTION_NO_STATISTICS, 0, "no-statistics", NULL, NULL, UPGRADE, false,
     "transfer no statistics (from 18)"},
    {OPTION_SIGNEDNESS, 0, "set-char-signedness", "OPTION", NULL, UPGRADE, false,
     "\"signed\" or \"unsigned\" (from 18)"},
    {OPTION_SYNC_METHOD, 0, "sync-method", "METHOD", NULL, UPGRADE, false,
     "how to sync files to disk (17 and later)"},

    {OPTION_DBNAME, 'd', "dbname", "NAME", NULL, RESTORE, false,
     "database name or connection string"},
    {OPTION_HOST, 'h', "host", "HOST", NULL, RESTORE, false, "server's host or socket directory"},
    {OPTION_PORT, 'p', "port", "PORT", NULL, RESTORE, false, "server's port"},
    {OPTION_USERNAME, 'U', "username", "NAME", NULL, RESTORE, false, "user to connect as"},
    {OPTION_PROMPT, 'w', "no-password", NULL, NULL, RESTORE, false, "never ask for a password"},
    {OPTION_PROMPT, 'W', "password", NULL, NULL, RESTORE, false, "ask for a password"},
    {OPTION_ROLE, 0, "role", "ROLE", NULL, RESTORE, false, "SET ROLE before restoring"},
    {OPTION_JOBS, 'j', "jobs", "NUM", NULL, RESTORE, false, "connections (default: CPUs)"},
    {OPTION_FORMAT, 'F', "format", "FORMAT", NULL, RESTORE, false,
     "the archive's format (default: found out)"},
    {OPTION_CREATE, 'C', "create", NULL, NULL, RESTORE, false, "create the database"},
    {OPTION_CLEAN, 'c', "clean", NULL, NULL, RESTORE, false, "drop objects before creating them"},
    {OPTION_IF_EXISTS, 0, "if-exists", NULL, NULL, RESTORE, false, "drop with IF EXISTS"},
    {OPTION_SCHEMA_ONLY, 's', "schema-only", NULL, NULL, RESTORE, false, "restore no data"},
    {OPTION_DATA_ONLY, 'a', "data-only", NULL, NULL, RESTORE, false, "restore no schema"},
    {OPTION_SECTION, 0, "section", "SECTION", NULL, RESTORE, false,
     "restore pre-data, data or post-data"},
    {OPTION_SELECTION, 'n', "schema", "NAME", NULL, RESTORE, false,
     "restore only what is in this schema"},
    {OPTION_SELECTION, 'N', "exclude-schema", "NAME", NULL, RESTORE, false,
     "restore nothing in this schema"},
    {OPTION_SELECTION, 't', "table", "NAME", NULL, RESTORE, false,
     "restore this table, view or sequence"},
    {OPTION_SELECTION, 'I', "index", "NAME", NULL, RESTORE, false, "restore this index"},
    {OPTION_SELECTION, 'P', "function", "NAME", NULL, RESTORE, false,
     "restore this function, named with its arguments"},
    {OPTION_SELECTION, 'T', "trigger", "NAME", NULL, RESTORE, false,
     "restore this trigger, named after its table"},
    {OPTION_SELECTION, 'L', "use-list", "FILE", NULL, RESTORE, false,
     "restore the listed entries, in that order"},
    {OPTION_FILTER, 0, "filter", "FILE", NULL, RESTORE, false, "select by the lines of this file"},
    {OPTION_SELECTION, 0, "strict-names", NULL, NULL, RESTORE, false,
     "fail if a name selects nothing"},
    {OPTION_PARTS, 0, "no-data", NULL, NULL, RESTORE, false, "restore no data"},
    {OPTION_NO_SCHEMA, 0, "no-schema", NULL, NULL, RESTORE, false, "restore no schema"},
    {OPTION_PARTS, 0, "statistics", NULL, NULL, RESTORE, false,
     "restore planner statistics (default)"},
    {OPTION_NO_SCHEMA, 0, "statistics-only", NULL, NULL, RESTORE, false, "restore only those"},
    {OPTION_PARTS, 0, "no-statistics", NULL, NULL, RESTORE, false, "restore no planner statistics"},
    {OPTION_PARTS, 0, "no-policies", NULL, NULL, RESTORE, false, "restore no row security"},
    {OPTION_SELECTION, 0, "no-publications", NULL, NULL, RESTORE, false, "restore no publications"},
    {OPTION_SELECTION, 0, "no-subscriptions", NULL, NULL, RESTORE, false,
     "restore no subscriptions"},
    {OPTION_SELECTION, 0, "no-security-labels", NULL, NULL, RESTORE, false,
     "restore no security labels"},
    {OPTION_NO_OWNER, 'O', "no-owner", NULL, NULL, RESTORE, false,
     "leave objects to the restoring user"},
    {OPTION_NO_PRIVILEGES, 'x', "no-privileges", NULL, NULL, RESTORE, false,
     "restore no privileges"},
    {OPTION_NO_PRIVILEGES, 0, "no-acl", NULL, NULL, RESTORE, false, "the same"},
    {OPTION_NO_COMMENTS, 0, "no-comments", NULL, NULL, RESTORE, false, "restore no comments"},
    {OPTION_NO_TABLESPACES, 0, "no-tablespaces", NULL, NULL, RESTORE, false,
     "use the default tablespace"},
    {OPTION_NO_ACCESS_METHODS, 0, "no-table-access-method", NULL, NULL, RESTORE, false,
     "use the default access method"},
    {OPTION_DISABLE_TRIGGERS, 0, "disable-triggers", NULL, NULL, RESTORE, false,
     "fire none while restoring only data"},
    {OPTION_SKIP_FAILED_TABLES, 0, "no-data-for-failed-tables", NULL, NULL, RESTORE, false,
     "load no table that could not be created"},
    {OPTION_OTHER, 'R', "no-reconnect", NULL, NULL, RESTORE, false, NULL},
    {OPTION_NOT_ACCELERATED, '1', "single-transaction", NULL, NULL, RESTORE, false, NULL},
    {OPTION_NOT_ACCELERATED, 'f', "file", "FILE", NULL, RESTORE, false, NULL},
    {OPTION_NOT_ACCELERATED, 'l', "list", NULL, NULL, RESTORE, false, NULL},
    {OPTION_NOT_ACCELERATED, 'S', "superuser", "NAME", NULL, RESTORE, false, NULL},
    {OPTION_NOT_ACCELERATED, 0, "enable-row-security", NULL, NULL, RESTORE, false, NULL},
    {OPTION_NOT_ACCELERATED, 0, "restrict-key", "KEY", NULL, RESTORE, false, NULL},
    {OPTION_NOT_ACCELERATED, 0, "transaction-size", "NUM", NULL, RESTORE, false, NULL},
    {OPTION_NOT_ACCELERATED, 0, "use-set-session-authorization", NULL, NULL, RESTORE, false, NULL},
    {OPTION_EXIT_ON_ERROR, 'e', "exit-on-error", NULL, NULL, RESTORE, false,
     "stop at the first error"},
    {OPTION_VERBOSE, 'v', "verbose", NULL, NULL, RESTORE, false, "name each object"},

    {OPTION_INITDB, 0, "initdb", NULL, NULL, UPGRADE, true,
     "create a matching new cluster, also with --check"},
    {OPTION_COPY_CONFIG, 0, "copy-config", NULL, NULL, UPGRADE, true,
     "with --initdb: give it the old one's configuration"},
    {OPTION_COPY_CONFIG, 0, "copy-config", NULL, NULL, COMMAND_REHEARSE, true,
     "rehearse with the live server's configuration"},
    {OPTION_WALDIR, 0, "waldir", "DIR", NULL, UPGRADE, true, "with --initdb: keep its WAL there"},
    {OPTION_WALDIR, 0, "waldir", "DIR", NULL, STANDBY, true, "keep the new cluster's WAL there"},
    {OPTION_CARRY_STATISTICS, 0, "carry-statistics", NULL, NULL, BOTH, true,
     "transfer planner statistics to 15, 16 and 17 too"},
    {OPTION_STANDBY_KIT, 0, "standby-kit", "FILE", NULL, UPGRADE, true,
     "write what \"pg_hoist standby\" needs"},
    {OPTION_KIT, 0, "kit", "FILE", NULL, STANDBY, true,
     "the primary's kit; \"-\" is standard input"},
    {OPTION_RESTART, 0, "restart", NULL, NULL, STANDBY, true,
     "stop the old server, and start the new one"},
    {OPTION_CLUSTER, 0, "cluster", "VERSION/NAME", NULL, CUTOVER | STOPPED, true,
     "Debian's cluster, in place of -b, -B, -d and -D"},
    {OPTION_STANDBY_COMMAND, 0, "standby-command", "COMMAND", NULL, CUTOVER, true,
     "upgrades one standby from the kit on its standard input"},
    {OPTION_KEEP_STANDBY, 0, "keep-standby", "NAME", NULL, CUTOVER, true,
     "leave this standby on the old version"},
    {OPTION_NO_REHEARSAL, 0, "no-rehearsal", NULL, NULL, CUTOVER, true,
     "do without a rehearsal and a stage"},
    {OPTION_PAUSE_COMMAND, 0, "pause-command", "COMMAND", NULL, CUTOVER, true,
     "holds the clients back"},
    {OPTION_STOP_COMMAND, 0, "stop-command", "COMMAND", NULL, CUTOVER | STANDBY, true,
     "stops the old server (default: pg_ctl)"},
    {OPTION_START_COMMAND, 0, "start-command", "COMMAND", NULL, CUTOVER | STANDBY, true,
     "starts the new server (default: pg_ctl)"},
    {OPTION_READY_COMMAND, 0, "ready-command", "COMMAND", NULL, CUTOVER, true,
     "runs once the new server is up, before the resume command"},
    {OPTION_RESUME_COMMAND, 0, "resume-command", "COMMAND", NULL, CUTOVER, true,
     "lets the clients in again"},
    {OPTION_RESTART_OLD_COMMAND, 0, "restart-old-command", "COMMAND", NULL, CUTOVER | STANDBY, true,
     "starts the old one after a failure (default: pg_ctl)"},
    {OPTION_TIMEOUT, 0, "timeout", "SECONDS", NULL, CUTOVER | STANDBY, true,
     "for each wait, such as the health checks (default: 30)"},
    {OPTION_MAX_OUTAGE, 0, "max-outage", "SECONDS", NULL, CUTOVER, true,
     "do not stop the old server if a longer outage is expected"},
    {OPTION_REINDEX, 0, "reindex", "WHEN", NULL, CUTOVER, true,
     "rebuild indexes \"before\" or \"after\" the clients are resumed"},
    {OPTION_CONFIG, 0, "config", "FILE", NULL, COMMANDS_CONFIGURED | STANDBY, true,
     "read settings from this file"},
    {OPTION_PROGRESS, 0, "progress", "STYLE", NULL, COMMANDS_CONFIGURED, true,
     "\"auto\", \"plain\" or \"off\""},
    {OPTION_TRACE, 0, "trace", "FILE", NULL, COMMANDS_CONFIGURED, true,
     "write a timeline for Perfetto"},
    {OPTION_REPORT, 0, "report", "FILE", NULL, BOTH | RESTORE, true,
     "write a JSON report, also on failure"},
    {OPTION_REPORT, 0, "report", "FILE", NULL, COMMAND_STATUS | STANDBY, true,
     "write the result as JSON too"},
    {OPTION_STAGE, 0, "stage", "DIR", NULL, COMMAND_UPGRADE, true,
     "use the databases that a rehearsal has staged"},
    {OPTION_STAGE, 0, "stage", "DIR", NULL, CUTOVER, true,
     "make or refresh the stage there (default: in -D)"},
    {OPTION_STAGE, 0, "stage", "DIR", NULL, COMMAND_REHEARSE, true,
     "keep the built catalogs for the upgrade"},
    {OPTION_VERIFY, 0, "verify", "MODE", NULL, BOTH, true,
     "a difference in the catalogs is an \"error\", or only \"warn\""},
    {OPTION_NO_SHORTCUTS, 0, "no-shortcuts", NULL, NULL, UPGRADE, true,
     "run every command as pg_dump wrote it"},
    {OPTION_NO_PIPELINE, 0, "no-pipeline", NULL, NULL, UPGRADE, true,
     "finish all dumps before the new server starts"},
    {OPTION_HELP, '?', "help", NULL, NULL, EVERY, true, "show this help"},
    {OPTION_VERSION, 'V', "version", NULL, NULL, EVERY, true, "show the version"},
};

#define each_option(option, command)                                                               \
    for (const Option *(option) = table; (option) < table + lengthof(table); (option)++)           \
        if ((option)->commands & (command))

/* The stock programs take any unambiguous abbreviation, and ours must not spoil one. */
static const Option *find_long(Command command, Span name)
{
    const Option *found = NULL;
    size_t matches = 0;

    each_option (option, command) {
        if (span_is(name, option->name))
            return option;
        if (!option->own && strncmp(option->name, name.start, name.length) == 0) {
            found = option;
            matches++;
        }
    }
    return matches == 1 ? found : NULL;
}

static const Option *find_short(Command command, char letter)
{
    each_option (option, command)
        if (option->letter == letter)
            return option;
    return NULL;
}

/* Takes the option's value from "attached", or else from the next word. */
static void accept(Options *options, const Option *option, const char *attached, char *const **word)
{
    const char *spelled = **word;
    const char *value = option && option->argument ? attached : option ? option->name : NULL;

    if (option != NULL && value == NULL && (*word)[1] != NULL)
        value = *++*word;
    if (value != NULL)
        vec_push(&options->given, ((GivenOption){option, value}));
    if (value != NULL && option->id == OPTION_OLD_OPTIONS)
        buf_format(&options->old_options, " %s", value);
    if (value != NULL && option->id == OPTION_NEW_OPTIONS)
        buf_format(&options->new_options, " %s", value);
    if (value != NULL && (option->argument != NULL || attached == NULL))
        options->values[option->id] = value;
    else if (!error_is_set(&options->problem))
        error_set(&options->problem,
                  option == NULL     ? "unrecognized option \"%.*s\""
                  : option->argument ? "option \"%.*s\" needs a value"
                                     : "option \"%.*s\" takes no value",
                  (int)strcspn(spelled, "="), spelled);
}

/* Moves "word" to the last word of the option, and returns whether the option is ours. */
static bool parse_option(Options *options, Command command, char *const **word)
{
    const char *text = **word;
    const Option *option = NULL;

    if (text[1] == '-') {
        size_t length = strcspn(text + 2, "=");

        option = find_long(command, (Span){text + 2, length});
        accept(options, option, text[2 + length] ? text + 3 + length : NULL, word);
        return option != NULL && option->own;
    }
    for (text++; *text != '\0'; text++) {
        option = find_short(command, *text);
        if (option == NULL || option->argument != NULL) {
            accept(options, option, text[1] ? text + 1 : NULL, word);
            break;
        }
        accept(options, option, NULL, word);
    }
    return option != NULL && option->own;
}

void options_parse(Options *options, Command command, char *const *arguments)
{
    bool only_operands = false;

    *options = (Options){0};
    for (char *const *word = arguments; *word != NULL; word++) {
        char *const *first = word;

        if (!only_operands && text_is(*word, "--")) {
            only_operands = true;
            if (word[1] == NULL)
                break;
        } else if (only_operands || (*word)[0] != '-' || (*word)[1] == '\0') {
            args_add(&options->operands, *word);
        } else if (parse_option(options, command, &word)) {
            continue;
        }
        for (; first <= word; first++)
            args_add(&options->passed, *first);
    }

    /* "wrap" takes one side, which a variable meant for pg_upgrade must not choose. */
    each_option (option, command & ~(unsigned)COMMAND_WRAP) {
        if (option->variable != NULL && text_is_empty(options->values[option->id]))
            options->values[option->id] =
                text_is_empty(getenv(option->variable)) ? NULL : getenv(option->variable);
    }
}

Transfer options_transfer(const Options *options)
{
    const char *name = options->values[OPTION_TRANSFER];

    return text_is(name, "link")              ? TRANSFER_LINK
           : text_is(name, "swap")            ? TRANSFER_SWAP
           : text_is(name, "clone")           ? TRANSFER_CLONE
           : text_is(name, "copy-file-range") ? TRANSFER_COPY_RANGE
                                              : TRANSFER_COPY;
}

void options_free(Options *options)
{
    args_free(&options->passed);
    args_free(&options->operands);
    free(options->given.items);
    buf_free(&options->old_options);
    buf_free(&options->new_options);
    error_clear(&options->problem);
}

const char *options_name(OptionId id)
{
    const Option *option = table;

    while (option->id != id)
        option++;
    return option->name;
}

void options_describe(Command command, Buf *out)
{
    each_option (option, command) {
        if (option->help == NULL)
            continue;

        char *forms = mem_format("%c%c%c --%s%s%s", option->letter ? '-' : ' ',
                                 option->letter ? option->letter : ' ', option->letter ? ',' : ' ',
                                 option->name, option->argument ? "=" : "",
                                 option->argument ? option->argument : "");

        buf_format(out, "  %-33s %s\n", forms, option->help);
        free(forms);
    }
}
