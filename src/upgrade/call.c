#include "upgrade/call.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"

#define ARCHIVE_PREFIX "pg_upgrade_dump_"

static bool has(const Call *call, const char *option)
{
    return args_contain(&call->arguments, option);
}

/* The position of the word after an option, or 0. */
static size_t value_position(const Call *call, const char *option)
{
    for (size_t i = 1; i + 1 < call->arguments.count; i++)
        if (text_is(call->arguments.items[i], option))
            return i + 1;
    return 0;
}

static const char *value_of(const Call *call, const char *option)
{
    size_t position = value_position(call, option);

    return position ? call->arguments.items[position] : NULL;
}

static const char *last_argument(const Call *call)
{
    return call->arguments.items[call->arguments.count - 1];
}

/* A known option that ends in "=" takes its value in the same word. */
static void find_unknown_option(Call *call, const char *const *known)
{
    for (size_t i = 1; i + 1 < call->arguments.count && call->unknown_option == NULL; i++) {
        const char *argument = call->arguments.items[i];
        const char *const *option = known;

        if (text_is(argument, "--host") || text_is(argument, "--port") ||
            text_is(argument, "--username") || text_is(argument, "--dbname")) {
            i++;
            continue;
        }
        while (*option != NULL && !text_is(argument, *option) &&
               !(strchr(*option, '=') && text_starts_with(argument, *option)))
            option++;
        if (*option == NULL)
            call->unknown_option = argument;
    }
}

static bool parse_client(Call *call, const char *const *known)
{
    if (call->archive == NULL || !text_starts_with(path_name(call->archive), ARCHIVE_PREFIX))
        return false;
    call->archive = path_absolute(&call->arena, call->archive);
    call->dump_directory = path_directory(&call->arena, call->archive);
    call->endpoint.host = value_of(call, "--host");
    call->endpoint.port = value_of(call, "--port");
    call->endpoint.user = value_of(call, "--username");
    find_unknown_option(call, known);
    return true;
}

/*
 * The name in "dbname=NAME ...".  libpq cannot be asked: pg_upgrade adds keywords that a libpq
 * older than its own refuses.
 */
static const char *database_in(Arena *arena, const char *conninfo)
{
    if (!text_starts_with(conninfo, "dbname="))
        return NULL;

    const char *next = conninfo + strlen("dbname=");
    int terminator = *next == '\'' ? '\'' : ' ';
    next += terminator == '\'';

    char *name = arena_strdup(arena, next);
    size_t length = 0;

    for (; *next != '\0' && *next != terminator; next++) {
        if (*next == '\\' && next[1] != '\0')
            next++;
        name[length++] = *next;
    }
    name[length] = '\0';
    return name;
}

static CallType parse_dump(Call *call)
{
    static const char *const known[] = {"--schema-only",
                                        "--no-data",
                                        "--sequence-data",
                                        "--statistics",
                                        "--no-statistics",
                                        "--no-sync",
                                        "--quote-all-identifiers",
                                        "--verbose",
                                        "--binary-upgrade",
                                        "--format=custom",
                                        "--file=",
                                        "--no-password",
                                        "--lock-wait-timeout=",
                                        NULL};

    vec_each (argument, &call->arguments)
        if (text_starts_with(*argument, "--file="))
            call->archive = *argument + strlen("--file=");
    call->database = database_in(&call->arena, last_argument(call));
    call->statistics = has(call, "--statistics");
    call->sequence_values = has(call, "--schema-only") || has(call, "--sequence-data");
    return has(call, "--binary-upgrade") && call->database != NULL && parse_client(call, known)
               ? CALL_DUMP
               : CALL_OTHER;
}

static CallType parse_restore(Call *call)
{
    static const char *const known[] = {
        "--clean", "--create", "--exit-on-error", "--verbose", "--transaction-size=", NULL};

    call->archive = last_argument(call);
    call->database = value_of(call, "--dbname");
    call->clean = has(call, "--clean");
    return has(call, "--create") && call->database != NULL && parse_client(call, known)
               ? CALL_RESTORE
               : CALL_OTHER;
}

static CallType parse_control(Call *call)
{
    const char *log = value_of(call, "-l");

    call->datadir = value_of(call, "-D");
    call->options_at = value_position(call, "-o");
    call->smart = text_is(value_of(call, "-m"), "smart");
    if (call->datadir == NULL || call->options_at == 0)
        return CALL_OTHER;
    if (text_is(last_argument(call), "stop"))
        return CALL_STOP;
    if (!text_is(last_argument(call), "start") || log == NULL ||
        !text_is(path_name(log), "pg_upgrade_server.log"))
        return CALL_OTHER;

    /* pg_upgrade makes that start before it has chosen a socket directory. */
    call->probing = strstr(call->arguments.items[call->options_at],
                           "unix_socket_permissions=0700 -c unix_socket_dir") == NULL;

    /* Before 15 the logs are in the working directory, and there is no directory of dumps. */
    if (strchr(log, '/') != NULL) {
        const char *logs = path_directory(&call->arena, path_absolute(&call->arena, log));

        call->dump_directory = path_join(&call->arena, path_directory(&call->arena, logs), "dump");
    }
    return CALL_START;
}

static CallType parse_sync(Call *call)
{
    const char *method = value_of(call, "--sync-method");

    call->datadir =
        value_of(call, has(call, "--no-sync-data-files") ? "--no-sync-data-files" : "--sync-only");
    return has(call, "--sync-only") && call->datadir != NULL && call->datadir[0] != '-' &&
                   (method == NULL || text_is(method, "fsync"))
               ? CALL_SYNC
               : CALL_OTHER;
}

void call_parse(Call *call, char *const *arguments, const char *options)
{
    const char *program = path_name(arguments[0]);

    *call = (Call){0};
    args_add(&call->arguments, program);
    args_add_all(&call->arguments, arguments + 1);
    if (options != NULL)
        call->endpoint.options = arena_strdup(&call->arena, options);
    if (text_is(program, "pg_dump"))
        call->type = parse_dump(call);
    else if (text_is(program, "pg_restore"))
        call->type = parse_restore(call);
    else if (text_is(program, "pg_ctl"))
        call->type = parse_control(call);
    else if (text_is(program, "initdb"))
        call->type = parse_sync(call);
}

void call_free(Call *call)
{
    args_free(&call->arguments);
    arena_free(&call->arena);
}

void call_prepend_options(Call *call, const char *options)
{
    char **word = &call->arguments.items[call->options_at];
    char *joined = mem_format("%s %s", options, *word);

    free(*word);
    *word = joined;
}

/* PostgreSQL's programs find their siblings from argv[0], so it must be the real path. */
void call_real_arguments(const Call *call, const char *bindir, Args *out)
{
    Arena arena = {0};

    args_add(out, path_join(&arena, bindir, call->arguments.items[0]));
    args_add_all(out, call->arguments.items + 1);
    arena_free(&arena);
}
