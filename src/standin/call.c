#include "standin/call.h"

#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "engine/engine.h"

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
static bool is_known(const char *argument, const char *const *known)
{
    for (; *known != NULL; known++)
        if (text_is(argument, *known) ||
            (strchr(*known, '=') && text_starts_with(argument, *known)))
            return true;
    return false;
}

/* Leaves out what names a server, a database or a file.  Returns the first unknown one, or NULL. */
static const char *collect_options(const Call *call, const char *const *known, Args *options)
{
    static const char *const with_value[] = {"--host", "--port", "--username", "--dbname", NULL};
    static const char *const implied[] = {"--clean", "--file=", NULL};
    const char *unknown = NULL;

    for (size_t i = 1; i + 1 < call->arguments.count; i++) {
        const char *argument = call->arguments.items[i];

        if (is_known(argument, with_value)) {
            i++;
        } else if (!is_known(argument, implied)) {
            args_add(options, argument);
            unknown = unknown || is_known(argument, known) ? unknown : argument;
        }
    }
    return unknown;
}

static void set_directories(Call *call, const char *file)
{
    Arena *arena = &call->arena;

    call->output_directory =
        path_directory(arena, path_directory(arena, path_absolute(arena, file)));
    call->dump_directory = path_join(arena, call->output_directory, "dump");
}

static bool parse_client(Call *call, const char *archive)
{
    if (archive == NULL || !text_starts_with(path_name(archive), ENGINE_FILE_PREFIX))
        return false;
    set_directories(call, archive);
    call->oid = (uint32_t)strtoul(path_name(archive) + strlen(ENGINE_FILE_PREFIX), NULL, 10);
    call->endpoint.host = value_of(call, "--host");
    call->endpoint.port = value_of(call, "--port");
    call->endpoint.user = value_of(call, "--username");
    return true;
}

/*
 * Splits "dbname=NAME ...".  libpq cannot be asked: pg_upgrade adds keywords that a libpq older
 * than its own refuses.
 */
static bool parse_conninfo(Call *call, const char *conninfo)
{
    if (!text_starts_with(conninfo, "dbname="))
        return false;

    const char *next = conninfo + strlen("dbname=");
    int terminator = *next == '\'' ? '\'' : ' ';
    next += terminator == '\'';

    char *name = arena_strdup(&call->arena, next);
    size_t length = 0;

    for (; *next != '\0' && *next != terminator; next++) {
        if (*next == '\\' && next[1] != '\0')
            next++;
        name[length++] = *next;
    }
    name[length] = '\0';
    call->database = name;
    buf_add_text(&call->dump.connection_tail, next + (*next == '\''));
    return true;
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
                                        NULL};
    const char *archive = NULL;

    vec_each (argument, &call->arguments)
        if (text_starts_with(*argument, "--file="))
            archive = *argument + strlen("--file=");
    call->dump.statistics = has(call, "--statistics");
    call->dump.sequence_values = has(call, "--schema-only") || has(call, "--sequence-data");
    call->dump.unfamiliar = collect_options(call, known, &call->dump.options) != NULL;
    return has(call, "--binary-upgrade") && parse_conninfo(call, last_argument(call)) &&
                   parse_client(call, archive)
               ? CALL_DUMP
               : CALL_OTHER;
}

static CallType parse_restore(Call *call)
{
    static const char *const known[] = {"--create", "--exit-on-error", "--verbose",
                                        "--transaction-size=", NULL};
    const char *unknown = collect_options(call, known, &call->restore.options);

    buf_add_text(&call->restore.unknown_option, unknown ? unknown : "");
    return has(call, "--create") && has(call, "--dbname") && parse_client(call, last_argument(call))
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
    call->probing =
        strstr(call_options(call), "unix_socket_permissions=0700 -c unix_socket_dir") == NULL;

    /* Before 15 the logs are in the working directory, and there is no directory of dumps. */
    if (strchr(log, '/') != NULL)
        set_directories(call, log);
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
    call->endpoint.options = arena_strdup_or_null(&call->arena, options);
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
    request_free_dump(&call->dump);
    request_free_restore(&call->restore);
    arena_free(&call->arena);
}

const char *call_options(const Call *call)
{
    return call->arguments.items[call->options_at];
}

void call_set_options(Call *call, const char *options)
{
    char *replaced = call->arguments.items[call->options_at];

    call->arguments.items[call->options_at] = mem_strdup(options);
    free(replaced);
}

/* PostgreSQL's programs find their siblings from argv[0], so it must be the real path. */
void call_real_arguments(const Call *call, const char *bindir, Args *out)
{
    args_format(out, "%s/%s", bindir, call->arguments.items[0]);
    args_add_all(out, call->arguments.items + 1);
}

char *call_start_arguments(const Call *call, ServerStart *start, Args *out)
{
    Buf options = {0};

    start->directory = call->datadir;
    start->options = call_options(call);
    start->untuned = call->repeated || call->probing;

    size_t length = server_settings_compose(start, &options);
    size_t blanks = MIN_OF(strspn(options.data, " "), length);
    char *own = mem_strndup(options.data + blanks, length - blanks);
    call_real_arguments(call, start->bindir, out);
    free(out->items[call->options_at]);
    out->items[call->options_at] = buf_take(&options);
    return own;
}
