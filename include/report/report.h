/* What a run did and when, and the JSON file that says so.  docs/report.md lists the keys. */
#ifndef REPORT_REPORT_H
#define REPORT_REPORT_H

#include "base/error.h"

/* Seconds since the start of the run; 0 for a moment that was never reached. */
typedef struct Interval {
    double start;
    double end;
} Interval;

typedef struct DatabaseReport {
    const char *name;
    const char *path; /* "replay" or "stock" */
    size_t entries;
    size_t batches;
    size_t retried_batches;
    Interval dump;
    Interval survey;
    Interval restore; /* includes the next two */
    Interval statistics;
    Interval verify;
} DatabaseReport;

typedef struct Report {
    double started;
    int fd; /* -1 without a file */
    const char *path;
    size_t jobs;
    size_t peak_connections;
    VEC(DatabaseReport *) databases;
    Arena arena;
} Report;

/*
 * Starts the clock.  If "path" is not NULL the file is opened now, so that it cannot be what
 * fails at the end, and says "failed" until it is written again.  Call report_free() either way.
 */
bool report_open(Report *report, const char *path, Error *error) MUST_CHECK;

double report_now(const Report *report);
DatabaseReport *report_add_database(Report *report, const char *name) NEVER_NULL;

/* "failure" is NULL for a run that succeeded. */
bool report_write(Report *report, const Error *failure, Error *error) MUST_CHECK;

/* For a command that fails before it has begun, so that no earlier "ok" survives it. */
void report_refusal(const char *path, const Error *failure);

void report_free(Report *report);

#endif
