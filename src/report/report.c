#include "report/report.h"

#include <fcntl.h>

#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "report/json.h"

#define SLOWEST_KEPT 10

static bool is_regular(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
}

void report_init(Report *report, const Settings *settings)
{
    *report = (Report){.started = clock_now(), .settings = *settings, .fd = -1};
}

static bool open_report_file(Report *report, Error *error)
{
    const char *path = report->settings.report;
    Error unfinished = {0};

    if (path == NULL)
        return true;
    report->fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (report->fd < 0)
        return error_file(error, "open report file", path);
    error_set(&unfinished, "the run has not finished");

    bool ok = !is_regular(report->fd) || report_write(report, &unfinished, error);
    error_clear(&unfinished);
    if (!ok) {
        close(report->fd);
        report->fd = -1;
    }
    return ok;
}

bool report_open(Report *report, const Settings *settings, Error *error)
{
    report_init(report, settings);
    return open_report_file(report, error) &&
           (settings->trace == NULL || trace_open(&report->trace, settings->trace, error));
}

double report_now(const Report *report)
{
    return clock_now() - report->started;
}

DatabaseReport *report_add_database(Report *report, const char *name)
{
    DatabaseReport *database = arena_alloc(&report->arena, sizeof(*database));

    database->name = arena_strdup(&report->arena, name);
    database->path = "replay";
    vec_push(&report->databases, database);
    return database;
}

static FailureReport keep(Report *report, const char *database, const Error *error)
{
    Arena *arena = &report->arena;

    return (FailureReport){database ? arena_strdup(arena, database) : NULL,
                           arena_strdup(arena, buf_text(&error->message)),
                           arena_strdup(arena, buf_text(&error->detail))};
}

void report_add_failure(Report *report, const char *database, const Error *error)
{
    vec_push(&report->failures, keep(report, database, error));
}

void report_warn(Report *report, const char *database, const Error *warning)
{
    error_print(warning, "warning");
    vec_push(&report->warnings, keep(report, database, warning));
}

void report_add_object(Report *report, const DatabaseReport *database, const char *object,
                       double seconds)
{
    SlowObject slow = {database->name, mem_strdup(object), seconds};
    size_t i = report->slowest.count;

    vec_push(&report->slowest, slow);
    for (; i > 0 && report->slowest.items[i - 1].seconds < seconds; i--)
        report->slowest.items[i] = report->slowest.items[i - 1];
    report->slowest.items[i] = slow;
    if (report->slowest.count > SLOWEST_KEPT)
        free(report->slowest.items[--report->slowest.count].object);
}

bool report_is_slow(const Report *report, double seconds)
{
    return report->slowest.count < SLOWEST_KEPT ||
           seconds > report->slowest.items[SLOWEST_KEPT - 1].seconds;
}

double report_add_phase(Report *report, const char *name, double start)
{
    PhaseReport phase = {name, {start, report_now(report)}};

    vec_push(&report->phases, phase);
    trace_add(&report->trace,
              (TraceSpan){.lane = "phases", .name = name, .start = start, .end = phase.when.end});
    return phase.when.end;
}

void report_enter_phase(Report *report, const char *name)
{
    double now = report->phase ? report_add_phase(report, report->phase, report->phase_start)
                               : report_now(report);

    report->phase = name;
    report->phase_start = now;
}

static void widen(Interval *whole, Interval part)
{
    if (part.start > 0 && (whole->start == 0 || part.start < whole->start))
        whole->start = part.start;
    whole->end = MAX_OF(whole->end, MAX_OF(part.start, part.end));
}

static void add_overlapping_phase(Report *report, size_t position, PhaseReport phase)
{
    size_t i = report->phases.count;

    vec_push(&report->phases, phase);
    for (; i > position; i--)
        report->phases.items[i] = report->phases.items[i - 1];
    report->phases.items[i] = phase;
    trace_add(&report->trace, (TraceSpan){.lane = phase.name,
                                          .name = phase.name,
                                          .start = phase.when.start,
                                          .end = phase.when.end});
}

void report_add_database_phases(Report *report, size_t position)
{
    PhaseReport dump = {.name = "dump"};
    PhaseReport restore = {.name = "restore"};

    vec_each (database, &report->databases) {
        widen(&dump.when, (*database)->dump);
        widen(&restore.when, (*database)->restore);
    }
    if (dump.when.start > 0)
        add_overlapping_phase(report, position++, dump);
    if (restore.when.start > 0)
        add_overlapping_phase(report, position, restore);
}

double report_phase_seconds(const Report *report, const char *name)
{
    vec_each (phase, &report->phases)
        if (text_is(phase->name, name))
            return phase->when.end - phase->when.start;
    return 0;
}

uint64_t report_peak_memory(void)
{
    struct rusage usage = {0};

    getrusage(RUSAGE_SELF, &usage);
    return (uint64_t)usage.ru_maxrss * 1024;
}

bool report_write(Report *report, const Error *failure, Error *error)
{
    if (report->fd < 0)
        return true;

    json_t *root = json_of_report(report, failure);
    char *text = json_dumps(root, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    bool ok = text != NULL &&
              (!is_regular(report->fd) ||
               (ftruncate(report->fd, 0) == 0 && lseek(report->fd, 0, SEEK_SET) == 0)) &&
              file_write_all(report->fd, text, span_of(text).length) &&
              file_write_all(report->fd, "\n", 1);

    if (!ok)
        error_file(error, "write report file", report->settings.report);
    free(text);
    json_decref(root);
    return ok;
}

void report_refusal(const Settings *settings, const Error *failure)
{
    Report report;
    Error trouble = {0};

    report_init(&report, settings);
    if (!open_report_file(&report, &trouble) || !report_write(&report, failure, &trouble))
        error_print(&trouble, "warning");
    error_clear(&trouble);
    report_free(&report);
}

void report_free(Report *report)
{
    if (report->fd >= 0)
        close(report->fd);
    trace_close(&report->trace);
    vec_each (slow, &report->slowest)
        free(slow->object);
    free(report->slowest.items);
    free(report->databases.items);
    free(report->phases.items);
    free(report->failures.items);
    free(report->warnings.items);
    arena_free(&report->arena);
}
