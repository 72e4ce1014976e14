#include "service/start_options.h"

#include "base/path.h"
#include "base/quote.h"
#include "cluster/datadir.h"
#include "config/command_line.h"
#include "config/config_store.h"
#include "config/parameters.h"
#include "server/postmaster.h"

static const char *const address[] = {"port", "listen_addresses", "unix_socket_directories"};

typedef struct Reading {
    StartOptions *options;
    const Cluster *old;
    const Cluster *new;
    bool copied;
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
    static const char *const archiving[] = {"archive_command", "archive_library"};
    static const char *const upgrades_own[] = {"external_pid_file", "archive_command",
                                               "archive_library", "archive_mode"};

    /* Inherited options count as the caller's, and would undo what pg_hoist sets to be safe. */
    static const char *const precautions[] = {"max_logical_replication_workers", "event_triggers",
                                              "autovacuum", "autovacuum_max_workers",
                                              "autovacuum_worker_slots"};
    const Settings *settings = reading->report->settings;
    StartOptions *options = reading->options;
    bool is_inherited = !is_among(name, address, lengthof(address)) &&
                        !is_among(name, precautions, lengthof(precautions));
    Buf moved = {0};

    /*
     * The old server keeps archiving, except that a standby must not get the segment with a kit's
     * checkpoint.  The new server must not begin to archive.
     */
    if (is_inherited && !text_is(name, "hba_file") && !text_is(name, "data_directory") &&
        !(settings->standby_kit != NULL && is_among(name, archiving, lengthof(archiving))))
        add_setting(&options->old_upgrade, name, value);
    if (reading->copied || command_line_is_place(name))
        return;
    if (!parameters_exists(&reading->parameters, name)) {
        leave_out(reading, name);
        return;
    }
    buf_add_replacing(&moved, span_of(value), path_join(&reading->arena, reading->old->datadir, ""),
                      path_join(&reading->arena, reading->new->datadir, ""));
    if (settings->start_command == NULL)
        add_setting(&options->new, name, buf_text(&moved));
    if (is_inherited && !is_among(name, upgrades_own, lengthof(upgrades_own)))
        add_setting(&options->new_upgrade, name, buf_text(&moved));
    buf_free(&moved);
}

void start_options_read(StartOptions *options, const Cluster *old, const Cluster *new, bool copied,
                        const char *private_directory, Report *report)
{
    Reading reading = {
        .options = options,
        .old = old,
        .new = new,
        .copied = copied,
        .parameters = {.bindir = new->bindir, .private_directory = private_directory},
        .report = report};
    CommandLine start;

    buf_add_text(&options->old, postmaster_options(&reading.arena, old->datadir));
    command_line_read(&start, old->datadir);
    vec_each (setting, &start.settings)
        take_setting(&reading, setting->name, setting->value);
    vec_each (option, &start.others)
        leave_out(&reading, *option);
    command_line_free(&start);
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
        if (implicit && config_store_is_present(new->datadir) &&
            report->settings->start_command == NULL) {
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
