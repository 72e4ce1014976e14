#include "cutover/start_options.h"

#include <ctype.h>
#include <string.h>

#include "base/path.h"
#include "base/quote.h"
#include "cluster/config_store.h"
#include "cluster/datadir.h"
#include "cluster/parameters.h"
#include "cluster/postmaster.h"

/* The server's options that stand for a setting.  One with a value here takes none. */
static const char *const letters[][3] = {{"-B", "shared_buffers"},
                                         {"-D", "data_directory"},
                                         {"-F", "fsync", "off"},
                                         {"-N", "max_connections"},
                                         {"-S", "work_mem"},
                                         {"-e", "datestyle", "euro"},
                                         {"-h", "listen_addresses"},
                                         {"-i", "listen_addresses", "*"},
                                         {"-k", "unix_socket_directories"},
                                         {"-l", "ssl", "on"},
                                         {"-p", "port"}};

static const char *const address[] = {"port", "listen_addresses", "unix_socket_directories"};

typedef struct Reading {
    StartOptions *options;
    const Cluster *old;
    const Cluster *new;
    Parameters parameters;
    Report *report;
    Arena arena;
} Reading;

static void add_setting(Buf *out, const char *name, const char *value)
{
    buf_format(out, " -c %s=", name);
    quote_shell(out, value);
}

static void leave_out(Reading *reading, const char *option)
{
    Error warning = {0};

    error_set(&warning, "the old server's option %s is not passed on to the new one", option);
    error_hint(&warning,
               "If it matters, set what takes its place in the new cluster's configuration.");
    report_warn(reading->report, NULL, &warning);
    error_clear(&warning);
}

static bool is_among(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (text_is(name, names[i]))
            return true;
    return false;
}

static void take_setting(Reading *reading, const char *name, const char *value)
{
    static const char *const places[] = {"data_directory", "config_file", "hba_file", "ident_file"};
    static const char *const upgrades_own[] = {"hba_file",        "external_pid_file",
                                               "archive_command", "archive_library",
                                               "archive_mode",    "data_directory"};
    StartOptions *options = reading->options;
    bool is_address = is_among(name, address, lengthof(address));
    Buf moved = {0};

    /* The old server keeps archiving, and the new one must not begin to. */
    if (!is_address && !text_is(name, "hba_file") && !text_is(name, "data_directory"))
        add_setting(&options->old_upgrade, name, value);
    if (is_among(name, places, lengthof(places)))
        return;
    if (!parameters_exists(&reading->parameters, name)) {
        leave_out(reading, name);
        return;
    }
    buf_add_replacing(&moved, span_of(value), path_join(&reading->arena, reading->old->datadir, ""),
                      path_join(&reading->arena, reading->new->datadir, ""));
    add_setting(&options->new, name, buf_text(&moved));
    if (!is_address && !is_among(name, upgrades_own, lengthof(upgrades_own)))
        add_setting(&options->new_upgrade, name, buf_text(&moved));
    buf_free(&moved);
}

static void take_assignment(Reading *reading, const char *assignment)
{
    size_t length = strcspn(assignment, "=");
    char *name = arena_strndup(&reading->arena, assignment, length);

    for (char *c = name; *c != '\0'; c++)
        *c = (char)(*c == '-' ? '_' : tolower((unsigned char)*c));
    take_setting(reading, name, assignment + length + (assignment[length] == '='));
}

/* Returns the number of words that the option has. */
static size_t take_option(Reading *reading, char *const *words)
{
    bool attached = strlen(words[0]) > 2;
    const char *value = attached ? words[0] + 2 : words[1] ? words[1] : "";

    if (text_starts_with(words[0], "--") || text_starts_with(words[0], "-c")) {
        take_assignment(reading, value);
        return attached ? 1 : 2;
    }
    for (size_t i = 0; i < lengthof(letters); i++) {
        if (!text_starts_with(words[0], letters[i][0]) || (letters[i][2] != NULL && attached))
            continue;
        take_setting(reading, letters[i][1], letters[i][2] ? letters[i][2] : value);
        return attached || letters[i][2] ? 1 : 2;
    }
    if (words[0][0] == '-')
        leave_out(reading,
                  arena_strndup(&reading->arena, words[0], attached ? 2 : strlen(words[0])));
    return 1;
}

void start_options_read(StartOptions *options, const Cluster *old, const Cluster *new,
                        const char *private_directory, Report *report)
{
    Reading reading = {
        .options = options,
        .old = old,
        .new = new,
        .parameters = {.bindir = new->bindir, .private_directory = private_directory},
        .report = report};
    Args words = {0};

    buf_add_text(&options->old, postmaster_options(&reading.arena, old->datadir));
    postmaster_arguments(old->datadir, &words);
    for (size_t i = 0; i < words.count;)
        i += take_option(&reading, words.items + i);
    args_free(&words);
    parameters_free(&reading.parameters);
    arena_free(&reading.arena);
}

/*
 * The port may have come from the old server's environment, and the default directory of sockets
 * differs between builds.  A configuration that the operator has written is taken at its word.
 */
bool start_options_keep_address(StartOptions *options, const Cluster *old, const Cluster *new,
                                Report *report, Error *error)
{
    Arena arena = {0};
    Error warning = {0};
    Rows rows = {0};
    bool ok = cluster_query(old, "template1",
                            "SELECT name, setting, source IN ('default', 'environment variable')"
                            " FROM pg_settings WHERE name IN ('port', 'unix_socket_directories')",
                            &rows, error);

    for (size_t i = 0; i < rows.count; i++) {
        const char *name = rows_text(&rows, i, 0);
        const char *value = rows_text(&rows, i, 1);
        bool implicit = text_is(rows_text(&rows, i, 2), "t");
        const char *then =
            datadir_setting(&arena, new->bindir, new->directory, buf_text(&options->new), name);

        if (implicit)
            add_setting(&options->old, name, value);
        if (text_is(then ? then : "", value))
            continue;
        if (implicit && config_store_is_present(new->datadir)) {
            add_setting(&options->new, name, value);
            error_set(&warning, "the new cluster's configuration lacks %s = '%s'", name, value);
            error_hint(&warning, "pg_ctl is given that for this start. Add it for later ones.");
        } else {
            error_set(&warning, "the new server will have %s = '%s', and the old one has '%s'",
                      name, then ? then : "", value);
            error_hint(&warning, "See that the clients will find it.");
        }
        report_warn(report, NULL, &warning);
    }
    rows_free(&rows);
    error_clear(&warning);
    arena_free(&arena);
    return ok;
}

void start_options_free(StartOptions *options)
{
    buf_free(&options->old);
    buf_free(&options->new);
    buf_free(&options->old_upgrade);
    buf_free(&options->new_upgrade);
}
