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
#include "stage/stage.h"

typedef struct Inquiry {
    Engine engine;
    Live live;
    Stage stage;
    const char *directory;
} Inquiry;

static void on_checked(void *context)
{
}

static void judge(const Stage *stage, const Database *database)
{
    ArchiveReader reader = {0};
    Adoption adoption = {0};
    Buf reason = {0};
    Buf line = {0};
    Buf shown = {0};
    bool adopted = reader_read_file(&reader, database->archive_path) == READ_DONE &&
                   stage_judge(stage, database->oid, reader.archive, &adoption, &reason);

    buf_format(&line, "Database \"%s\" would %s", database->name,
               adopted ? "be adopted from the stage" : "not be adopted: ");
    buf_add_text(&line, buf_text(error_is_set(&reader.error) ? &reader.error.message : &reason));
    quote_printable(&shown, buf_span(&line));
    buf_add_char(&shown, '\n');
    (void)!file_write_all(STDOUT_FILENO, shown.data, shown.length);
    buf_free(&shown);
    buf_free(&line);
    buf_free(&reason);
    adoption_free(&adoption);
    reader_free(&reader);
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

static int work(const ScratchGuard *guard, const void *context)
{
    const RehearsalSpec *spec = context;
    Report report;
    Error error = {0};
    Inquiry inquiry = {.directory = guard->directory,
                       .engine = {.mode = ENGINE_INQUIRY,
                                  .major = datadir_major(spec->new_datadir),
                                  .bindir = spec->new_bindir,
                                  .settings = &spec->settings,
                                  .report = &report}};

    report_init(&report, &spec->settings);
    stage_open(&inquiry.stage, spec->settings.stage, spec->new_bindir, spec->new_datadir);

    bool ok = live_open(&inquiry.live, spec->old, inquiry.engine.major, &error) &&
              live_check_locks(&inquiry.live, spec->settings.jobs, &error) &&
              engine_run(&inquiry.engine, NULL, begin, end, &error);
    if (ok) {
        vec_each (database, &inquiry.engine.databases)
            judge(&inquiry.stage, *database);
    } else {
        error_hint(&error, "The stage is checked against the running old server.");
        log_error(&error, "error");
    }
    engine_free(&inquiry.engine);
    stage_close(&inquiry.stage);
    live_free(&inquiry.live);
    report_free(&report);
    error_clear(&error);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

int rehearse_check_stage(const RehearsalSpec *spec)
{
    return scratch_guard_run(&(ScratchGuard){0}, work, spec);
}
