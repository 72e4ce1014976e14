#include "cli/configure.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/path.h"
#include "cli/config_file.h"
#include "cli/resources.h"

#define DEFAULT_FILE "/etc/pg_hoist.conf"
#define FILE_VARIABLE "PG_HOIST_CONFIG"
#define MOST_JOBS 1024
#define DEFAULT_SPOOL_MB 1024
#define DEFAULT_TIMEOUT 30

typedef enum KeyType {
    KEY_JOBS,
    KEY_NUMBER,
    KEY_SECONDS, /* which may have a fraction */
    KEY_SWITCH,  /* its option turns it off, if that begins with "no-" */
    KEY_TEXT,
    KEY_STYLE,
    KEY_VERIFY,
    KEY_REINDEX,
    KEY_PATH,
} KeyType;

typedef struct Key {
    const char *name;
    const char *variable;
    OptionId option; /* OPTION_OTHER if it has none */
    KeyType type;
    size_t offset;
    unsigned commands;
} Key;

#define KEY(name, variable, option, type, commands)                                                \
    {                                                                                              \
#name, variable, option, type, offsetof(Settings, name), commands                          \
    }

static const Key keys[] = {
    KEY(jobs, "PG_HOIST_JOBS", OPTION_JOBS, KEY_JOBS, COMMANDS_CONFIGURED),
    KEY(shortcuts, "PG_HOIST_SHORTCUTS", OPTION_NO_SHORTCUTS, KEY_SWITCH, COMMANDS_UPGRADING),
    KEY(pipeline, "PG_HOIST_PIPELINE", OPTION_NO_PIPELINE, KEY_SWITCH, COMMANDS_UPGRADING),
    KEY(verify, "PG_HOIST_VERIFY", OPTION_VERIFY, KEY_VERIFY, COMMANDS_OF_CLUSTERS),
    KEY(stage, "PG_HOIST_STAGE", OPTION_STAGE, KEY_PATH, COMMANDS_OF_CLUSTERS),
    KEY(progress, "PG_HOIST_PROGRESS", OPTION_PROGRESS, KEY_STYLE, COMMANDS_CONFIGURED),
    KEY(report, "PG_HOIST_REPORT", OPTION_REPORT, KEY_PATH, COMMANDS_OF_CLUSTERS),
    KEY(trace, "PG_HOIST_TRACE", OPTION_TRACE, KEY_PATH, COMMANDS_CONFIGURED),
    KEY(carry_statistics, "PG_HOIST_CARRY_STATISTICS", OPTION_CARRY_STATISTICS, KEY_SWITCH,
        COMMAND_UPGRADE | COMMAND_REHEARSE),
    KEY(timeout, "PG_HOIST_TIMEOUT", OPTION_TIMEOUT, KEY_NUMBER, COMMAND_CUTOVER | COMMAND_STANDBY),
    KEY(max_outage, "PG_HOIST_MAX_OUTAGE", OPTION_MAX_OUTAGE, KEY_SECONDS, COMMAND_CUTOVER),
    KEY(reindex, "PG_HOIST_REINDEX", OPTION_REINDEX, KEY_REINDEX, COMMAND_CUTOVER),
    KEY(pause_command, "PG_HOIST_PAUSE_COMMAND", OPTION_PAUSE_COMMAND, KEY_TEXT, COMMAND_CUTOVER),
    KEY(stop_command, "PG_HOIST_STOP_COMMAND", OPTION_STOP_COMMAND, KEY_TEXT,
        COMMAND_CUTOVER | COMMAND_STANDBY),
    KEY(start_command, "PG_HOIST_START_COMMAND", OPTION_START_COMMAND, KEY_TEXT,
        COMMAND_CUTOVER | COMMAND_STANDBY),
    KEY(ready_command, "PG_HOIST_READY_COMMAND", OPTION_READY_COMMAND, KEY_TEXT, COMMAND_CUTOVER),
    KEY(resume_command, "PG_HOIST_RESUME_COMMAND", OPTION_RESUME_COMMAND, KEY_TEXT,
        COMMAND_CUTOVER),
    KEY(restart_old_command, "PG_HOIST_RESTART_OLD_COMMAND", OPTION_RESTART_OLD_COMMAND, KEY_TEXT,
        COMMAND_CUTOVER | COMMAND_STANDBY),
    KEY(standby_command, "PG_HOIST_STANDBY_COMMAND", OPTION_STANDBY_COMMAND, KEY_TEXT,
        COMMAND_CUTOVER),
    KEY(spool_mb, "PG_HOIST_SPOOL_MB", OPTION_OTHER, KEY_NUMBER, COMMAND_RESTORE),
};

#define each_key(key) for (const Key *(key) = keys; (key) < keys + lengthof(keys); (key)++)

typedef struct Configuration {
    Settings *settings;
    Arena *arena;
    Error *error; /* keeps the first */
} Configuration;

/* The position of the word in a list that ends with NULL, or -1. */
static int find_word(const char *word, const char *const *list)
{
    for (int i = 0; list[i] != NULL; i++)
        if (strcasecmp(word, list[i]) == 0)
            return i;
    return -1;
}

static bool parse_count(const char *text, uint64_t most, uint64_t *value)
{
    uint64_t parsed;

    if (!span_to_uint(span_of(text), most, &parsed) || parsed == 0)
        return false;
    *value = parsed;
    return true;
}

static bool parse_seconds(const char *text, double *value)
{
    char *end;

    *value = strtod(text, &end);
    return text[strspn(text, "0123456789.")] == '\0' && *end == '\0' && *value > 0;
}

/* Returns NULL, or the hint for an invalid value.  Relative paths start at "directory", if given.
 */
static const char *store(const Configuration *configuration, const Key *key, const char *text,
                         const char *directory)
{
    static const char *const switches[] = {"off", "on", "false", "true", "no",
                                           "yes", "0",  "1",     NULL};
    static const char *const styles[] = {
        [PROGRESS_AUTO] = "auto", [PROGRESS_PLAIN] = "plain", [PROGRESS_OFF] = "off", NULL};
    static const char *const modes[] = {[VERIFY_ERROR] = "error", [VERIFY_WARN] = "warn", NULL};
    static const char *const moments[] = {
        [REINDEX_AUTO] = "auto", [REINDEX_BEFORE] = "before", [REINDEX_AFTER] = "after", NULL};
    void *field = (char *)configuration->settings + key->offset;
    Arena *arena = configuration->arena;
    int index;

    switch (key->type) {
    case KEY_JOBS:
        if (strcasecmp(text, "auto") == 0)
            *(uint64_t *)field = 0;
        else if (!parse_count(text, MOST_JOBS, field))
            return arena_format(arena, "Use a number from 1 to %d, or \"auto\".", MOST_JOBS);
        return NULL;
    case KEY_NUMBER:
        return parse_count(text, INT32_MAX, field) ? NULL
                                                   : "Use a positive number, without a unit.";
    case KEY_SECONDS:
        /* Only a file may say "none".  An option that is empty comes from a variable that is unset.
         */
        return parse_seconds(text, field) || (text[0] == '\0' && directory != NULL)
                   ? NULL
                   : "Use a positive number such as 5 or 1.5, without a unit.";
    case KEY_SWITCH:
        if ((index = find_word(text, switches)) < 0)
            return "Use \"on\" or \"off\".";
        *(bool *)field = index % 2;
        return NULL;
    case KEY_TEXT:
        *(const char **)field = text[0] ? arena_strdup(arena, text) : NULL;
        return NULL;
    case KEY_STYLE:
        if ((index = find_word(text, styles)) < 0)
            return "Use \"auto\", \"plain\" or \"off\".";
        *(ProgressStyle *)field = (ProgressStyle)index;
        return NULL;
    case KEY_VERIFY:
        if ((index = find_word(text, modes)) < 0)
            return "Use \"error\" or \"warn\".";
        *(VerifyMode *)field = (VerifyMode)index;
        return NULL;
    case KEY_REINDEX:
        if ((index = find_word(text, moments)) < 0)
            return "Use \"auto\", \"before\" or \"after\".";
        *(Reindex *)field = (Reindex)index;
        return NULL;
    default:
        if (directory != NULL && text[0] != '/' && text[0] != '\0')
            text = path_join(arena, directory, text);
        *(const char **)field = text[0] ? path_absolute(arena, text) : NULL;
        return NULL;
    }
}

/* "source" names the variable, the option or the line. */
static void set(const Configuration *configuration, const Key *key, const char *text,
                const char *directory, const char *source)
{
    const char *hint = store(configuration, key, text, directory);

    if (hint != NULL && !error_is_set(configuration->error)) {
        error_set(configuration->error, "invalid value \"%s\" for %s", text, source);
        error_hint(configuration->error, "%s", hint);
    }
}

static void read_line(const Configuration *configuration, const ConfigReader *reader,
                      const char *path)
{
    Arena *arena = configuration->arena;
    Error *error = configuration->error;
    const char *place = arena_format(arena, "in line %zu of \"%s\"", reader->line, path);
    Buf known = {0};

    each_key (key) {
        if (reader->complaint == NULL && strcasecmp(buf_text(&reader->key), key->name) == 0) {
            set(configuration, key, buf_text(&reader->value), path_directory(arena, path),
                arena_format(arena, "%s %s", key->name, place));
            return;
        }
    }
    if (error_is_set(error))
        return;
    if (reader->complaint != NULL) {
        error_set(error, "syntax error %s", place);
        error_detail(error, "%s", reader->complaint);
        return;
    }
    each_key (key) {
        buf_separate(&known, ", ");
        buf_add_text(&known, key->name);
    }
    error_set(error, "unrecognized key \"%s\" %s", buf_text(&reader->key), place);
    error_hint(error, "The keys are %s.", known.data);
    buf_free(&known);
}

/* Only the file in the default place may be missing. */
static void read_file(const Configuration *configuration, const char *named)
{
    const char *path =
        text_is_empty(named) ? DEFAULT_FILE : path_absolute(configuration->arena, named);
    Buf text = {0};

    if (file_read(path, &text))
        configuration->settings->config_file = path;
    else if (!text_is_empty(named) || errno != ENOENT)
        error_file(configuration->error, "read configuration file", path);

    ConfigReader reader = {.rest = buf_span(&text)};
    while (config_file_next(&reader))
        read_line(configuration, &reader, path);
    config_file_free(&reader);
    buf_free(&text);
}

static void read_option(const Configuration *configuration, const Key *key, const char *given)
{
    /* pg_upgrade takes any -j, and runs serially for whatever is not a number above 1. */
    if (key->type == KEY_JOBS && strcasecmp(given, "auto") != 0)
        configuration->settings->jobs =
            (uint64_t)MIN_OF(MAX_OF(strtol(given, NULL, 10), 1), MOST_JOBS);
    else
        set(configuration, key,
            key->type != KEY_SWITCH          ? given
            : text_starts_with(given, "no-") ? "off"
                                             : "on",
            NULL, arena_format(configuration->arena, "--%s", options_name(key->option)));
}

bool configure(Settings *settings, const Options *options, Arena *arena, Error *error)
{
    Configuration configuration = {settings, arena, error};
    const char *file = options ? options->values[OPTION_CONFIG] : NULL;

    *settings = (Settings){.spool_mb = DEFAULT_SPOOL_MB,
                           .timeout = DEFAULT_TIMEOUT,
                           .shortcuts = true,
                           .pipeline = true};
    read_file(&configuration, file ? file : getenv(FILE_VARIABLE));
    each_key (key) {
        const char *variable = getenv(key->variable);

        if (variable != NULL && variable[0] != '\0')
            set(&configuration, key, variable, NULL, key->variable);
        if (options != NULL && key->option != OPTION_OTHER && options->values[key->option] != NULL)
            read_option(&configuration, key, options->values[key->option]);
    }
    if (options != NULL && !text_is_empty(options->values[OPTION_STANDBY_KIT]))
        settings->standby_kit = path_absolute(arena, options->values[OPTION_STANDBY_KIT]);
    if (settings->jobs == 0)
        settings->jobs = MIN_OF(resources_jobs(), MOST_JOBS);
    return !error_is_set(error);
}

void configure_describe(Command command, Buf *out)
{
    if (!(command & (COMMANDS_CONFIGURED | COMMAND_STANDBY)))
        return;
    buf_add_text(out, "\nSettings, by key in the configuration file and by variable:\n");
    each_key (key)
        if (key->commands & command)
            buf_format(out, "  %-20s %s\n", key->name, key->variable);
    buf_add_text(
        out, "\nAn option overrides a variable, which overrides the file. Without --config, the\n"
             "file is the one that " FILE_VARIABLE " names, or else " DEFAULT_FILE ".\n");
}
