#include "rehearse/rehearse.h"

#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/quote.h"

static void say(const char *database, const char *verdict)
{
    Buf line = {0};
    Buf shown = {0};

    buf_format(&line, "Database \"%s\" would %s", database, verdict);
    quote_printable(&shown, buf_span(&line));
    buf_add_char(&shown, '\n');
    (void)!file_write_all(STDOUT_FILENO, shown.data, shown.length);
    buf_free(&shown);
    buf_free(&line);
}

/* Returns whether the stage is behind the database. */
static bool judge(const DatabaseReport *database)
{
    bool reused = text_is(database->path, "stage");
    size_t patched = database->patched_entries;
    Buf verdict = {0};

    if (!reused)
        buf_format(&verdict, "not be taken from the stage: %s", database->reason);
    else if (patched > 0)
        buf_format(&verdict, "need schema changes in %zu %s: %s", patched,
                   patched > 1 ? "entries" : "entry", database->first_change);
    else
        buf_add_text(&verdict, "be taken from the stage");
    say(database->name, verdict.data);
    buf_free(&verdict);
    return !reused || patched > 0;
}

RunResult rehearse_check_stage(const UpgradeOptions *options, Error *error)
{
    bool behind = false;
    Report report;

    report_init(&report, &options->settings);

    RunResult result = rehearse_run(
        options, (RehearsalRequest){.configured_like = &options->new, .leaves_stage = true},
        &report, error);
    if (result.status == 0)
        vec_each (database, &report.databases)
            behind |= judge(*database);
    else if (!report.rehearsal.finished)
        error_hint(error, "The stage is checked against the running old server.");
    if (behind)
        log_line("warning: what has changed since the stage was made would lengthen the outage; "
                 "\"pg_hoist rehearse --stage\" brings the stage up to date");
    report_free(&report);
    return result;
}
