#include "rehearse/rehearse.h"

#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/quote.h"
#include "upgrade/switch.h"

static void say(Buf *line)
{
    Buf shown = {0};

    quote_line(&shown, "", line->data);
    (void)!file_write_all(STDOUT_FILENO, shown.data, shown.length);
    buf_free(&shown);
    buf_free(line);
}

/* Returns whether the stage is behind the database. */
static bool judge(const DatabaseReport *database)
{
    bool reused = text_is(database->path, "stage");
    size_t patched = database->patched_entries;
    Buf verdict = {0};

    buf_format(&verdict, "Database \"%s\" would ", database->name);
    if (!reused)
        buf_format(&verdict, "not be taken from the stage: %s", database->reason);
    else if (patched > 0)
        buf_format(&verdict, "need schema changes in %zu %s: %s", patched,
                   patched > 1 ? "entries" : "entry", database->first_change);
    else
        buf_add_text(&verdict, "be taken from the stage");
    say(&verdict);
    return !reused || patched > 0;
}

/* "change" is what the rehearsal has found, or NULL.  Before 12 it cannot tell. */
static void judge_switch(const UpgradeOptions *options, const char *change)
{
    Switch plan = {.options = options};
    const char *reason = switch_examine(&plan) ? change : buf_text(&plan.obstacle.message);
    Buf verdict = {0};

    if (reason != NULL)
        buf_format(&verdict, "pg_upgrade would have to run, because %s", reason);
    else
        buf_add_text(&verdict,
                     "The upgrade would switch to the stage, if the catalogs stay as they are");
    say(&verdict);
    switch_close(&plan);
}

RunResult rehearse_check_stage(const UpgradeOptions *options, Error *error)
{
    bool behind = false;
    Report report;

    report_init(&report, &options->settings);

    RunResult result = rehearse_run(
        options, (RehearsalRequest){.configured_like = &options->new, .leaves_stage = true},
        &report, error);
    if (result.status == 0) {
        vec_each (database, &report.databases)
            behind |= judge(*database);
        judge_switch(options, behind && report.switch_reason == NULL
                                  ? "a schema has changed since the stage was made"
                                  : report.switch_reason);
    } else if (!report.rehearsal.finished) {
        error_hint(error, "The stage is checked against the running old server.");
    }
    if (result.status == 0 && (behind || report.switch_reason != NULL))
        log_line("warning: the stage is outdated or unusable, which would lengthen the outage; "
                 "\"pg_hoist rehearse --stage\" brings the stage up to date");
    report_free(&report);
    return result;
}
