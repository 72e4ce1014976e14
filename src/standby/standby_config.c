#include "standby/standby_config.h"

#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "config/config_copy.h"
#include "server/trial.h"

/* The standby would recover if it were started, so an empty cluster reads its files. */
static bool make_reader(Cluster *reader, const Cluster *old, uint64_t segment_bytes,
                        const char *private_directory, Arena *arena, Error *error)
{
    *reader = (Cluster){.bindir = old->bindir};
    if (!trial_create(reader, segment_bytes, private_directory, arena, error))
        return false;

    const char *automatic = path_join(arena, reader->datadir, CONFIG_AUTOMATIC);
    reader->directory = old->directory;
    reader->options = arena_format(
        arena, "%s -c data_directory=%s -c shared_preload_libraries= -c archive_mode=off%s",
        old->options, reader->datadir,
        major_has(datadir_major(old->datadir), FEATURE_ARCHIVE_LIBRARY)
            ? ""
            : " -c stats_temp_directory=pg_stat_tmp");
    return (unlink(automatic) == 0 &&
            symlink(path_join(arena, old->datadir, CONFIG_AUTOMATIC), automatic) == 0) ||
           error_file(error, "create symbolic link", automatic);
}

static void warn_if_alone(const Config *config, Report *report)
{
    Error warning = {0};

    if (config_find(config, "primary_conninfo") != NULL ||
        config_find(config, "restore_command") != NULL)
        return;
    error_set(&warning, "the standby has neither primary_conninfo nor restore_command");
    error_hint(&warning, "Set one of them in the new cluster, or it will not follow the primary.");
    report_warn(report, NULL, &warning);
    error_clear(&warning);
}

/* The new cluster begins on timeline 1, and its segments have names that the old one has used. */
static bool refers_to_old_wal(const ConfigLine *line)
{
    return !text_is_empty(line->value) &&
           (text_is(line->name, "restore_command") ||
            text_is(line->name, "archive_cleanup_command") ||
            text_is(line->name, "archive_command") ||
            (text_is(line->name, "recovery_target_timeline") && !text_is(line->value, "latest") &&
             !text_is(line->value, "current")));
}

/* A standby archives only with archive_mode = always.  Streaming needs none of these settings. */
static void guard_archive(Config *config, bool unattended, Report *report)
{
    const ConfigLine *mode = config_find(config, "archive_mode");
    bool archives = mode != NULL && strcasecmp(mode->value, "always") == 0;

    vec_each (line, &config->lines) {
        Error warning = {0};

        if (!refers_to_old_wal(line))
            continue;
        if (unattended && (archives || !text_is(line->name, "archive_command"))) {
            error_set(&warning, "%s is commented out in the new standby's \"%s\"", line->name,
                      line->file->target);
            error_hint(&warning, "Set it again once it refers to the new cluster's own WAL.");
            config_comment_out(config, line, "it may refer to the old cluster's WAL");
        } else {
            error_set(&warning, "the new standby has the old one's %s, in \"%s\"", line->name,
                      line->file->target);
            error_hint(&warning, "Before it %s, see that this refers to the new cluster's own WAL.",
                       unattended ? "is promoted" : "starts");
        }
        report_warn(report, NULL, &warning);
        error_clear(&warning);
    }
}

static bool check_settings(const Cluster *new, Error *error)
{
    if (datadir_check_settings(new->bindir, new->directory, "", error))
        return true;
    error_prefix(error, "the new version does not take the standby's configuration: ");
    return error_hint(error, "Fix that in the old standby's files, and run this command again.");
}

bool standby_config_copy(const Cluster *old, const Cluster *new, bool unattended,
                         const char *private_directory, Report *report, Error *error)
{
    Control control = {0};
    Config config = {0};
    CommandLine start;
    Cluster started = *old;
    Cluster reader;

    command_line_read(&start, old->datadir);

    bool ok = command_line_follow(&start, &started, error) &&
              control_read(&control, old->bindir, old->datadir, error) &&
              make_reader(&reader, &started, control.wal_segment_bytes, private_directory,
                          &control.arena, error) &&
              config_read(&config, &reader, old->datadir, error) &&
              config_add_recovery(&config, error);
    if (ok) {
        config_add_command_line(&config, &start, report);
        guard_archive(&config, unattended, report);
    }

    Identity identity = {.wal_segment_mb = control.wal_segment_bytes >> 20};
    ConfigCopy copy = {old, new, &identity, private_directory, report, false};
    ok = ok && config_copy_translate(&copy, &config, error) &&
         config_copy_write(&copy, &config, error) && check_settings(new, error) &&
         file_replace(path_join(&control.arena, new->datadir, "standby.signal"), span_of(""),
                      file_mode(new->datadir) & 0640, error);
    if (ok)
        warn_if_alone(&config, report);
    config_free(&config);
    command_line_free(&start);
    control_free(&control);
    return ok;
}
