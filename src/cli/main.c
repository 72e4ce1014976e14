#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "cli/commands.h"
#include "cli/configure.h"
#include "cli/pid1.h"
#include "cluster/bindir.h"
#include "report/report.h"
#include "report/report_file.h"
#include "standin/standin.h"

typedef struct CommandEntry {
    const char *name;
    Command command;
    int (*run)(Invocation *invocation);
    const char *usage;
    const char *summary;
} CommandEntry;

static const CommandEntry commands[] = {
    {"upgrade", COMMAND_UPGRADE, command_upgrade, "[OPTION]...",
     "upgrade a cluster; takes pg_upgrade's options and variables"},
    {"rehearse", COMMAND_REHEARSE, command_rehearse, "-b OLDBIN -B NEWBIN -d OLDDATA [OPTION]...",
     "try the upgrade against the running old server, which is only read"},
    {"cutover", COMMAND_CUTOVER, command_cutover,
     "-b OLDBIN -B NEWBIN -d OLDDATA -D NEWDATA [OPTION]...",
     "go from the running old server to the running new one, or back on failure"},
    {"status", COMMAND_STATUS, command_status,
     "-b OLDBIN -B NEWBIN -d OLDDATA -D NEWDATA [OPTION]...",
     "say which cluster is the live one, and what may be done next"},
    {"rollback", COMMAND_ROLLBACK, command_rollback, "-b OLDBIN -B NEWBIN -d OLDDATA -D NEWDATA",
     "go back to the old cluster, if the new one has never run"},
    {"standby", COMMAND_STANDBY, command_standby,
     "-b OLDBIN -B NEWBIN -d OLDDATA -D NEWDATA --kit FILE [OPTION]...",
     "upgrade a standby from its primary's kit"},
    {"wrap", COMMAND_WRAP, command_wrap, "{-B NEWBIN | -b OLDBIN} DIR",
     "write a bin directory that accelerates an unchanged pg_upgrade"},
    {"restore", COMMAND_RESTORE, command_restore, "[OPTION]... [ARCHIVE]",
     "restore a directory or custom-format archive; takes pg_restore's options"},
    {"plan", COMMAND_PLAN, command_plan, "ARCHIVE", "show how an archive would be restored"},
};

static int print_help(Invocation *invocation, const CommandEntry *only)
{
    Buf text = {0};

    buf_add_text(&text, "pg_hoist cuts the downtime of PostgreSQL major upgrades.\n\nUsage:\n");
    for (const CommandEntry *entry = commands; entry < commands + lengthof(commands); entry++)
        if (only == NULL || entry == only)
            buf_format(&text, "  pg_hoist %s %s\n      %s\n", entry->name, entry->usage,
                       entry->summary);
    if (only != NULL) {
        buf_add_text(&text, "\nOptions:\n");
        options_describe(only->command, &text);
        configure_describe(only->command, &text);
    } else {
        buf_add_text(&text, "  pg_hoist --help | --version\n\n"
                            "\"pg_hoist COMMAND --help\" lists a command's options.\n");
    }
    return command_print(invocation, &text);
}

static int print_version(Invocation *invocation)
{
    Buf text = {0};

    /* Scripts parse pg_upgrade's. */
    if (!text_is(path_name(invocation->program), "pg_upgrade") ||
        !command_real_version(invocation, &text)) {
        buf_truncate(&text, 0);
        buf_add_text(&text, "pg_hoist " PG_HOIST_VERSION "\n");
    }
    return command_print(invocation, &text);
}

static int run_command(Invocation *invocation, const CommandEntry *entry, char *const *arguments)
{
    Options *options = &invocation->options;

    invocation->command = entry->name;
    options_parse(options, entry->command, arguments);
    if (options->values[OPTION_HELP] != NULL)
        return print_help(invocation, entry);
    if (options->values[OPTION_VERSION] != NULL)
        return print_version(invocation);

    /* An option that is unknown here may be known to the stock program. */
    if (error_is_set(&options->problem) &&
        !(entry->command & (COMMAND_UPGRADE | COMMAND_RESTORE))) {
        error_copy(&invocation->error, &options->problem);
        command_hint_help(invocation);
        return EXIT_FAILURE;
    }

    /* "restore" reads its settings only once it is sure not to hand over to pg_restore. */
    Debian debian = {0};
    bool ok = (!(entry->command & (COMMANDS_OF_CLUSTERS | COMMAND_STANDBY)) ||
               configure(&invocation->settings, options, &invocation->arena, &invocation->error)) &&
              (options->values[OPTION_CLUSTER] == NULL ||
               command_take_cluster(invocation, entry->command, &debian));
    int status = ok ? entry->run(invocation) : EXIT_FAILURE;

    if (error_is_set(&invocation->error) && (entry->command & COMMANDS_OF_CLUSTERS))
        report_refusal(&invocation->settings, &invocation->error);
    invocation->debian = NULL;
    debian_close(&debian);
    return status;
}

static bool load_settings(Settings *settings, Arena *arena, Error *error)
{
    return configure(settings, NULL, arena, error);
}

static int dispatch(Invocation *invocation, char *const *argv)
{
    const char *name = path_name(argv[0]);
    const char *directory = bindir_of_command(&invocation->arena, argv[0]);
    Wrap wrap;

    if (text_is(name, "pg_upgrade"))
        return run_command(invocation, &commands[0], argv + 1);
    if (!text_is(name, "pg_hoist") && directory != NULL && wrapdir_exists(directory))
        return wrapdir_read(directory, &wrap, &invocation->arena, &invocation->error)
                   ? standin_main(&wrap, argv, load_settings)
                   : EXIT_FAILURE;

    for (const CommandEntry *entry = commands; entry < commands + lengthof(commands); entry++)
        if (text_is(argv[1], entry->name))
            return run_command(invocation, entry, argv + 2);
    if (text_is(argv[1], "--help") || text_is(argv[1], "-?"))
        return print_help(invocation, NULL);
    if (text_is(argv[1], "--version") || text_is(argv[1], "-V"))
        return print_version(invocation);
    if (argv[1] == NULL)
        error_set(&invocation->error, "no command given");
    else
        error_set(&invocation->error, "unrecognized command \"%s\"", argv[1]);
    error_hint(&invocation->error, "Try \"pg_hoist --help\" for more information.");
    return EXIT_FAILURE;
}

/* A closed standard descriptor must not be reused for a file; writing to it still fails. */
static void occupy_standard_descriptors(void)
{
    int fd;

    while ((fd = open("/dev/null", O_RDONLY)) >= 0 && fd <= STDERR_FILENO)
        continue;
    if (fd >= 0)
        close(fd);
}

int main(int argc, char **argv)
{
    int status = EXIT_FAILURE;

    mem_init();
    occupy_standard_descriptors();
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    if (argc < 1 || pid1_serve(&status))
        return status;

    Invocation invocation = {.program = argv[0]};
    status = dispatch(&invocation, argv);
    if (error_is_set(&invocation.error))
        log_error(&invocation.error, "error");
    error_clear(&invocation.error);
    options_free(&invocation.options);
    arena_free(&invocation.arena);
    return status;
}
