#include "report/report.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

#define SLOWEST_KEPT 10

void report_init(Report *report, const Settings *settings)
{
    *report = (Report){
        .started = clock_now(), .settings = settings, .pipelined = settings->pipeline, .fd = -1};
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

static FailureReport copy_finding(Report *report, FailureReport finding)
{
    const char **const texts[] = {&finding.database, &finding.message, &finding.detail,
                                  &finding.hint};

    for (size_t i = 0; i < lengthof(texts); i++)
        *texts[i] = *texts[i] ? arena_strdup(&report->arena, *texts[i]) : NULL;
    return finding;
}

static FailureReport tell(Report *report, const char *database, const Error *error,
                          const char *level)
{
    log_error(error, level);
    return copy_finding(report,
                        (FailureReport){database, buf_text(&error->message),
                                        buf_text(&error->detail), buf_text(&error->hint), false});
}

void report_fail(Report *report, const char *database, const Error *error)
{
    vec_push(&report->failures, tell(report, database, error, "error"));
}

void report_warn(Report *report, const char *database, const Error *warning)
{
    vec_push(&report->warnings, tell(report, database, warning, "warning"));
}

void report_warn_for_later(Report *report, const char *database, const Error *warning)
{
    report_warn(report, database, warning);
    report->warnings.items[report->warnings.count - 1].afterwards = true;
}

void report_take_findings(Report *report, const Report *other)
{
    vec_each (failure, &other->failures)
        vec_push(&report->failures, copy_finding(report, *failure));
    vec_each (warning, &other->warnings)
        vec_push(&report->warnings, copy_finding(report, *warning));
    vec_each (change, &other->changes)
        report_add_change(report, *change);
}

void report_add_change(Report *report, ChangeReport change)
{
    change.parameter = arena_strdup(&report->arena, change.parameter);
    change.file = change.file ? arena_strdup(&report->arena, change.file) : NULL;
    change.detail = arena_strdup(&report->arena, change.detail);
    vec_push(&report->changes, change);
}

void report_count_failures(const Report *report, Error *error)
{
    size_t count = report->failures.count;

    if (count > 0)
        error_set(error, "the upgrade would fail, for %zu reason%s listed above", count,
                  count > 1 ? "s" : "");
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
    free(report->changes.items);
    free(report->health.items);
    arena_free(&report->arena);
}
