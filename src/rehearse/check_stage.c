#include "rehearse/rehearse.h"

#include <stdlib.h>
#include <unistd.h>

#include "archive/reader.h"
#include "base/file.h"
#include "base/log.h"
#include "base/quote.h"
#include "cluster/datadir.h"
#include "rehearse/live.h"
#include "rehearse/scratch_guard.h"
#include "stage/reuse.h"

#define REUSED "be taken from the stage"

typedef struct Inquiry {
    Engine engine;
    Live live;
    Stage stage;
    const char *directory;
} Inquiry;

static void on_checked(void *context)
{
}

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

/* Returns whether the upgrade would run anything that the stage's rehearsal has not. */
static bool judge(const Stage *stage, const Database *database)
{
    ArchiveReader reader = {0};
    Reuse reuse = {0};
    Buf reason = {0};
    Buf verdict = {0};
    bool reused = reader_read_file(&reader, database->archive_path) == READ_DONE &&
                  reuse_plan(&reuse, stage, database->oid, reader.archive, &reason);
    size_t patched = reuse.patch.entries;

    if (!reused)
        buf_format(&verdict, "not be taken from the stage: %s",
                   buf_text(error_is_set(&reader.error) ? &reader.error.message : &reason));
    else if (patched > 0)
        buf_format(&verdict, "need schema changes in %zu %s not been rehearsed: %s", patched,
                   patched > 1 ? "entries, which have" : "entry, which has",
                   reuse.first_change.data);
    say(database->name, verdict.length ? verdict.data : REUSED);
    buf_free(&verdict);
    buf_free(&reason);
    reuse_free(&reuse);
    reader_free(&reader);
    return !reused || patched > 0;
}

static void judge_all(const Inquiry *inquiry)
{
    bool untried = false;

    for (size_t i = 0; i < inquiry->live.databases.count; i++)
        if (inquiry->live.unchanged[i])
            say(rows_text(&inquiry->live.databases, i, 1), REUSED);
    vec_each (database, &inquiry->engine.databases)
        untried |= judge(&inquiry->stage, *database);
    if (untried)
        log_line(
            "warning: what has changed since the stage was made has not been rehearsed, and may "
            "fail the upgrade; \"pg_hoist rehearse --stage\" tries it, and brings the stage up to date");
}

static bool begin(Engine *engine, Error *error)
{
    Inquiry *inquiry = container_of(engine, Inquiry, engine);

    stage_read_principals(&inquiry->stage, &inquiry->live.endpoint, false);
    stage_begin_checks(&inquiry->stage, engine->loop, on_checked, NULL);
    return live_start_dumps(&inquiry->live, engine, inquiry->directory, error);
}

static void end(Engine *engine)
{
    live_end_dumps(&container_of(engine, Inquiry, engine)->live);
}

RunResult rehearse_check_stage(const UpgradeOptions *options, Error *error)
{
    ScratchGuard guard;
    Report report;
    bool ok = scratch_guard_open(&guard, NULL, error);
    Inquiry inquiry = {.directory = guard.directory,
                       .engine = {.mode = ENGINE_INQUIRY,
                                  .major = options->major,
                                  .bindir = options->new.bindir,
                                  .settings = &options->settings,
                                  .watcher = &guard.guardian.watcher,
                                  .report = &report}};

    report_init(&report, &options->settings);
    stage_open(&inquiry.stage, options->settings.stage, options->new.bindir, options->new.datadir);
    ok = ok && live_open(&inquiry.live, options->old, options->major, error);
    if (ok)
        live_compare_with_stage(&inquiry.live, &inquiry.stage);
    if (ok && live_check_locks(&inquiry.live, options->settings.jobs, error) &&
        engine_run(&inquiry.engine, NULL, begin, end, error))
        judge_all(&inquiry);
    else
        error_hint(error, "The stage is checked against the running old server.");
    engine_free(&inquiry.engine);
    stage_close(&inquiry.stage);
    live_free(&inquiry.live);
    report_free(&report);
    return scratch_guard_close(&guard, error);
}
