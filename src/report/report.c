#include "report/report.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/quote.h"

#define REPORT_FORMAT 1

static bool is_regular(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
}

bool report_open(Report *report, const char *path, Error *error)
{
    Error unfinished = {0};

    *report = (Report){.started = clock_now(), .fd = -1, .path = path};
    if (path == NULL)
        return true;
    report->fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (report->fd < 0)
        return error_file(error, "open report file", path);
    error_set(&unfinished, "the run has not finished");

    bool ok = !is_regular(report->fd) || report_write(report, &unfinished, error);
    error_clear(&unfinished);
    return ok;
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

void report_add_failure(Report *report, const char *database, const Error *error)
{
    Arena *arena = &report->arena;
    FailureReport failure = {database ? arena_strdup(arena, database) : NULL,
                             arena_strdup(arena, buf_text(&error->message)),
                             arena_strdup(arena, buf_text(&error->detail))};

    vec_push(&report->failures, failure);
}

double report_add_phase(Report *report, const char *name, double start)
{
    PhaseReport phase = {name, {start, report_now(report)}};

    vec_push(&report->phases, phase);
    return phase.when.end;
}

static void widen(Interval *whole, Interval part)
{
    if (part.start > 0 && (whole->start == 0 || part.start < whole->start))
        whole->start = part.start;
    whole->end = MAX_OF(whole->end, MAX_OF(part.start, part.end));
}

void report_add_database_phases(Report *report)
{
    PhaseReport dump = {.name = "dump"};
    PhaseReport restore = {.name = "restore"};

    vec_each (database, &report->databases) {
        widen(&dump.when, (*database)->dump);
        widen(&restore.when, (*database)->restore);
    }
    if (dump.when.start > 0)
        vec_push(&report->phases, dump);
    if (restore.when.start > 0)
        vec_push(&report->phases, restore);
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

/* Names are in any encoding, and JSON is UTF-8. */
static json_t *json_text(const char *text)
{
    Buf valid = {0};

    if (text == NULL)
        return json_null();

    quote_utf8(&valid, span_of(text));

    json_t *result = json_string(buf_text(&valid));
    buf_free(&valid);
    return result;
}

static json_t *json_seconds(double seconds)
{
    return json_real((double)(int64_t)(seconds * 1000 + 0.5) / 1000);
}

static json_t *json_interval(Interval interval)
{
    return json_pack("{so so}", "start",
                     interval.start > 0 ? json_seconds(interval.start) : json_null(), "end",
                     interval.end > 0 ? json_seconds(interval.end) : json_null());
}

static json_t *json_database(const DatabaseReport *database)
{
    return json_pack(
        "{so ss so sI sI sI so so so so so}", "name", json_text(database->name), "path",
        database->path, "reason", json_text(database->reason), "entries",
        (json_int_t)database->entries, "batches", (json_int_t)database->batches, "retried_batches",
        (json_int_t)database->retried_batches, "dump", json_interval(database->dump), "survey",
        json_interval(database->survey), "restore", json_interval(database->restore), "statistics",
        json_interval(database->statistics), "verify", json_interval(database->verify));
}

static void add_lists(const Report *report, json_t *root)
{
    json_t *phases = json_array();
    json_t *failures = json_array();
    json_t *databases = json_array();

    vec_each (phase, &report->phases) {
        json_t *item = json_interval(phase->when);

        json_object_set_new(item, "name", json_string(phase->name));
        json_array_append_new(phases, item);
    }
    vec_each (failure, &report->failures)
        json_array_append_new(
            failures, json_pack("{so so so}", "database", json_text(failure->database), "message",
                                json_text(failure->message), "detail", json_text(failure->detail)));
    vec_each (database, &report->databases)
        json_array_append_new(databases, json_database(*database));
    json_object_set_new(root, "phases", phases);
    json_object_set_new(root, "failures", failures);
    json_object_set_new(root, "databases", databases);
}

static json_t *json_rehearsal(const RehearsalReport *rehearsal)
{
    return json_pack(
        "{so so sI sI sI sI so}", "expected_downtime_seconds",
        rehearsal->downtime > 0 ? json_seconds(rehearsal->downtime) : json_null(),
        "expected_downtime_with_stage_seconds",
        rehearsal->staged_downtime > 0 ? json_seconds(rehearsal->staged_downtime) : json_null(),
        "dump_locks", (json_int_t)rehearsal->dump_locks, "lock_capacity",
        (json_int_t)rehearsal->lock_capacity, "backend_memory_bytes",
        (json_int_t)rehearsal->backend_memory, "disk_bytes", (json_int_t)rehearsal->disk,
        "preloaded_libraries", json_text(rehearsal->preloaded_libraries));
}

bool report_write(Report *report, const Error *failure, Error *error)
{
    if (report->fd < 0)
        return true;

    json_t *root = json_pack(
        "{si ss so so sI sI sI}", "format", REPORT_FORMAT, "status", failure ? "failed" : "ok",
        "error", failure ? json_text(buf_text(&failure->message)) : json_null(), "seconds",
        json_seconds(report_now(report)), "jobs", (json_int_t)report->jobs, "peak_connections",
        (json_int_t)report->peak_connections, "peak_memory_bytes",
        (json_int_t)report_peak_memory());
    if (report->is_rehearsal)
        json_object_set_new(root, "rehearsal", json_rehearsal(&report->rehearsal));
    add_lists(report, root);

    char *text = json_dumps(root, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    bool ok = text != NULL &&
              (!is_regular(report->fd) ||
               (ftruncate(report->fd, 0) == 0 && lseek(report->fd, 0, SEEK_SET) == 0)) &&
              file_write_all(report->fd, text, span_of(text).length) &&
              file_write_all(report->fd, "\n", 1);

    if (!ok)
        error_file(error, "write report file", report->path);
    free(text);
    json_decref(root);
    return ok;
}

void report_refusal(const char *path, const Error *failure)
{
    Report report;
    Error trouble = {0};

    if (!report_open(&report, path, &trouble) || !report_write(&report, failure, &trouble))
        error_print(&trouble, "warning");
    error_clear(&trouble);
    report_free(&report);
}

void report_free(Report *report)
{
    if (report->fd >= 0)
        close(report->fd);
    free(report->databases.items);
    free(report->phases.items);
    free(report->failures.items);
    arena_free(&report->arena);
}
