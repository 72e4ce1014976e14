#include "cutover/narration.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "cluster/bindir.h"
#include "cluster/datadir.h"

#define OUTPUT_LOG "pg_hoist.pg_upgrade.log"

static const char *describe_seconds(double seconds, Arena *arena)
{
    Buf text = {0};

    clock_describe(seconds, &text);
    return buf_finish(&text, arena);
}

void narration_step(const char *text, double seconds)
{
    Arena arena = {0};

    log_line("%s (%s)", text, describe_seconds(seconds, &arena));
    arena_free(&arena);
}

/* pg_basebackup must be able to read the log where the cluster allows its group in. */
void narration_keep_output(Cutover *cutover, bool shown)
{
    const char *datadir = cutover->options.new.datadir;
    const char *path = path_join(&cutover->arena, datadir, OUTPUT_LOG);
    Buf *output = &cutover->output;
    Error harmless = {0};

    if (output->length == 0)
        return;
    if (file_exists(path))
        file_append(path, buf_span(output));
    else if (file_exists_in(datadir, "PG_VERSION"))
        (void)!file_replace(path, buf_span(output), file_mode(datadir) & 0640, &harmless);
    if (shown)
        (void)!file_write_all(STDOUT_FILENO, output->data, output->length);

    buf_truncate(output, 0);
    error_clear(&harmless);
}

void narration_forecast(Cutover *cutover)
{
    const UpgradeOptions *options = &cutover->options;
    Arena *arena = &cutover->arena;
    double expected = cutover->report.expected_outage;

    log_line("the upgrade is from PostgreSQL %s to %s%s",
             bindir_version(arena, options->old.bindir), bindir_version(arena, options->new.bindir),
             datadir_major(options->old.datadir) == options->major
                 ? ", which is the same major version; check that -B is what you meant"
                 : "");
    if (expected == 0)
        return;
    log_line("expected outage: %s%s", describe_seconds(expected, arena),
             options->transfer < TRANSFER_LINK ? ", with the time to copy the data" : "");
    if (options->transfer < TRANSFER_LINK)
        log_line("hint: --link would save about %s of that, but the old cluster cannot be started "
                 "once the new one has run",
                 describe_seconds(cutover->copy_seconds, arena));
}

void narration_plan(Cutover *cutover)
{
    const UpgradeOptions *options = &cutover->options;
    Arena *arena = &cutover->arena;
    const char *upgraded = standbys_list(&cutover->standbys, STANDBY_IS_UPGRADED, arena);
    const char *kept = standbys_list(&cutover->standbys, STANDBY_IS_KEPT, arena);

    narration_forecast(cutover);
    if (cutover->report.expected_outage == 0)
        log_line("the length of the outage is not known without a rehearsal");
    log_line("will be stopped: the server in \"%s\"; its clients are %s", options->old.datadir,
             options->settings.pause_command ? "paused first" : "disconnected");
    if (upgraded != NULL)
        log_line("will then be restarted on the new version: standby %s", upgraded);
    log_line("way back: automatic until the new server has started; after that, %s",
             kept != NULL ? arena_format(arena, "standby %s, without the later commits", kept)
             : options->transfer < TRANSFER_LINK ? "the old cluster, without the later commits"
                                                 : "only a backup");
    log_line("the cutover is prepared; run the same command without --check to begin the outage");
}

static void list_standby_tasks(const Cutover *cutover, Args *tasks)
{
    const Followers *followers = &cutover->followers;
    const char *kit = cutover->options.settings.standby_kit;
    const char *kept = cutover->upgrade.record.kept;
    bool has_command = cutover->options.settings.standby_command != NULL;

    if (cutover->report.kit_written && (!has_command || followers_need_kit(followers)))
        args_format(tasks,
                    "on each standby that is not upgraded yet, run \"pg_hoist standby --restart\" "
                    "with the kit \"%s\", and then remove the kit",
                    kit);
    else if (followers_need_kit(followers) || (!has_command && cutover->slots.kept.count > 0))
        args_format(tasks, "rebuild each standby%s from the new server",
                    has_command ? " that does not follow" : "");
    vec_each (slot, &cutover->slots.kept)
        args_format(
            tasks,
            text_is(*slot, SLOTS_SHARED)
                ? "drop slot \"%s\" as soon as the standbys follow again, or it will fill the disk"
                : "drop slot \"%s\" if its standby will not return, or it will fill the disk",
            *slot);
    if (kept != NULL)
        args_format(tasks,
                    "when you need no way back, rebuild standby %s, which is on the old version",
                    kept);
}

static void list_old_cluster(Cutover *cutover, Args *tasks)
{
    const char *old = cutover->options.old.datadir;
    const char *guest = datadir_find_guest(&cutover->arena, old, cutover->options.new.datadir);
    const Debian *debian = cutover->request.debian;

    if (guest != NULL)
        log_line("warning: do not remove \"%s\": the new cluster's directory \"%s\" lies in it",
                 old, guest);
    else
        args_format(tasks, "when you are satisfied, remove the old cluster %s; %s",
                    debian ? arena_format(&cutover->arena, "with \"pg_dropcluster %s %s\"",
                                          debian->old.version, debian->name)
                           : arena_format(&cutover->arena, "in \"%s\"", old),
                    cutover->options.transfer >= TRANSFER_LINK
                        ? "it can never be started again"
                        : "it lacks what is written from now on");
}

void narration_tasks(Cutover *cutover)
{
    const Report *report = &cutover->report;
    const char *stage = report->settings->stage;
    Args tasks = {0};

    vec_each (warning, &report->warnings)
        if (warning->afterwards)
            args_format(&tasks, "%s. %s%s%s", warning->message, warning->detail,
                        warning->detail[0] ? " " : "", warning->hint);
    list_standby_tasks(cutover, &tasks);

    if (stage != NULL && file_exists(stage))
        args_format(&tasks, "remove the stage in \"%s\", which holds the roles' passwords", stage);
    args_add(&tasks, "take a new base backup, since the old ones cannot replay the new WAL");
    list_old_cluster(cutover, &tasks);
    for (size_t i = 0; i < tasks.count; i++)
        log_line("to do: %zu. %s", i + 1, tasks.items[i]);
    args_free(&tasks);
}
