#include "report/report_file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"

#define REPORT_FORMAT 1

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
        "{so ss so sI sI sI sI so so so so so}", "name", json_text(database->name), "path",
        database->path, "reason", json_text(database->reason), "entries",
        (json_int_t)database->entries, "mended_entries", (json_int_t)database->patched_entries,
        "batches", (json_int_t)database->batches, "retried_batches",
        (json_int_t)database->retried_batches, "dump", json_interval(database->dump), "survey",
        json_interval(database->survey), "restore", json_interval(database->restore), "statistics",
        json_interval(database->statistics), "verify", json_interval(database->verify));
}

static json_t *json_failures(const FailureReport *failures, size_t count)
{
    json_t *list = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(
            list,
            json_pack("{so so so so sb}", "database", json_text(failures[i].database), "message",
                      json_text(failures[i].message), "detail", json_text(failures[i].detail),
                      "hint", json_text(failures[i].hint), "afterwards", failures[i].afterwards));
    return list;
}

static json_t *json_changes(const Report *report)
{
    json_t *list = json_array();

    vec_each (change, &report->changes)
        json_array_append_new(
            list, json_pack("{so ss so so so}", "parameter", json_text(change->parameter), "change",
                            change->change, "file", json_text(change->file), "line",
                            change->file ? json_integer((json_int_t)change->line) : json_null(),
                            "detail", json_text(change->detail)));
    return list;
}

static json_t *json_health(const Report *report)
{
    json_t *list = json_array();

    vec_each (check, &report->health)
        json_array_append_new(list, json_pack("{ss sb so}", "name", check->name, "ok", check->ok,
                                              "detail", json_text(check->detail)));
    return list;
}

static void add_lists(const Report *report, json_t *root)
{
    json_t *phases = json_array();
    json_t *slowest = json_array();
    json_t *databases = json_array();

    vec_each (phase, &report->phases) {
        json_t *item = json_interval(phase->when);

        json_object_set_new(item, "name", json_string(phase->name));
        json_array_append_new(phases, item);
    }
    vec_each (slow, &report->slowest)
        json_array_append_new(
            slowest, json_pack("{so so so}", "database", json_text(slow->database), "object",
                               json_text(slow->object), "seconds", json_seconds(slow->seconds)));
    vec_each (database, &report->databases)
        json_array_append_new(databases, json_database(*database));
    json_object_set_new(root, "phases", phases);
    json_object_set_new(root, "slowest_objects", slowest);
    json_object_set_new(root, "failures",
                        json_failures(report->failures.items, report->failures.count));
    json_object_set_new(root, "warnings",
                        json_failures(report->warnings.items, report->warnings.count));
    json_object_set_new(root, "configuration", json_changes(report));
    json_object_set_new(root, "databases", databases);
}

/* A rehearsal locks no table of the live server, so "dump_locks" is always 0. */
static json_t *json_rehearsal(const RehearsalReport *rehearsal)
{
    return json_pack(
        "{so so sI sI sI sI so}", "expected_downtime_seconds",
        rehearsal->downtime > 0 ? json_seconds(rehearsal->downtime) : json_null(),
        "expected_downtime_with_stage_seconds",
        rehearsal->staged_downtime > 0 ? json_seconds(rehearsal->staged_downtime) : json_null(),
        "dump_locks", (json_int_t)0, "lock_capacity", (json_int_t)rehearsal->lock_capacity,
        "backend_memory_bytes", (json_int_t)rehearsal->backend_memory, "disk_bytes",
        (json_int_t)rehearsal->disk, "preloaded_libraries",
        json_text(rehearsal->preloaded_libraries));
}

static json_t *json_settings(const Report *report)
{
    const Settings *settings = report->settings;

    return json_pack(
        "{so sI sb sb ss so so so so}", "config_file", json_text(settings->config_file), "jobs",
        (json_int_t)settings->jobs, "shortcuts", settings->shortcuts, "pipeline", report->pipelined,
        "verify", settings->verify == VERIFY_WARN ? "warn" : "error", "stage",
        json_text(settings->stage), "trace", json_text(settings->trace), "old_server",
        json_text(report->old_server_options), "new_server", json_text(report->new_server_options));
}

static json_t *json_of_report(const Report *report, const Error *failure)
{
    json_t *root = json_pack(
        "{si ss so so sI sI sI so}", "format", REPORT_FORMAT, "status", failure ? "failed" : "ok",
        "error", failure ? json_text(buf_text(&failure->message)) : json_null(), "seconds",
        json_seconds(report_now(report)), "jobs", (json_int_t)report->settings->jobs,
        "peak_connections", (json_int_t)report->peak_connections, "peak_memory_bytes",
        (json_int_t)report_peak_memory(), "settings", json_settings(report));

    if (report->is_rehearsal)
        json_object_set_new(root, "rehearsal", json_rehearsal(&report->rehearsal));
    if (report->is_cutover) {
        json_object_set_new(root, "outage", json_interval(report->outage));
        json_object_set_new(root, "expected_outage_seconds",
                            report->expected_outage > 0 ? json_seconds(report->expected_outage)
                                                        : json_null());
        json_object_set_new(root, "serving", json_text(report->serving));
        json_object_set_new(root, "health", json_health(report));
    }
    json_object_set_new(root, "standby_kit",
                        json_text(report->kit_written ? report->settings->standby_kit : NULL));
    json_object_set_new(root, "switched", json_boolean(report->switched));
    json_object_set_new(root, "switch_reason", json_text(report->switch_reason));
    add_lists(report, root);
    return root;
}

static bool is_regular(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
}

static bool open_report_file(Report *report, Error *error)
{
    const char *path = report->settings->report;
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

static bool write_object(int fd, const char *path, json_t *root, Error *error)
{
    char *text = json_dumps(root, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    bool ok = fd >= 0 && text != NULL &&
              (!is_regular(fd) || (ftruncate(fd, 0) == 0 && lseek(fd, 0, SEEK_SET) == 0)) &&
              file_write_all(fd, text, span_of(text).length) && file_write_all(fd, "\n", 1);

    if (!ok)
        error_file(error, "write report file", path);
    free(text);
    json_decref(root);
    return ok;
}

bool report_write(Report *report, const Error *failure, Error *error)
{
    return report->fd < 0 || write_object(report->fd, report->settings->report,
                                          json_of_report(report, failure), error);
}

void report_write_or_warn(Report *report, const Error *failure)
{
    Error trouble = {0};

    if (!report_write(report, failure, &trouble))
        log_error(&trouble, "warning");
    error_clear(&trouble);
}

bool report_write_json(const char *path, json_t *object, Error *error)
{
    json_t *root = json_pack("{si}", "format", REPORT_FORMAT);

    json_object_update_new(root, object);

    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    bool ok = write_object(fd, path, root, error);
    if (fd >= 0)
        close(fd);
    return ok;
}

bool report_mark_unfinished(const Settings *settings, Error *error)
{
    struct stat status;
    Report report;

    /* The reader of a pipe would take its closing for the end of the report. */
    if (settings->report == NULL ||
        (stat(settings->report, &status) == 0 && !S_ISREG(status.st_mode)))
        return true;
    report_init(&report, settings);

    bool ok = open_report_file(&report, error);
    report_free(&report);
    return ok;
}

void report_refusal(const Settings *settings, const Error *failure)
{
    Report report;
    Error trouble = {0};

    report_init(&report, settings);
    if (!open_report_file(&report, &trouble) || !report_write(&report, failure, &trouble))
        log_error(&trouble, "warning");
    error_clear(&trouble);
    report_free(&report);
}
