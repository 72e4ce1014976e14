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
    const char *path;   /* "replay", "stage" or "stock" */
    const char *reason; /* why it did not take the path that it might have; or NULL */
    size_t entries;
    size_t batches;
    size_t retried_batches;
    Interval dump;
    Interval survey;
    Interval restore; /* includes the next two */
    Interval statistics;
    Interval verify;
} DatabaseReport;

typedef struct PhaseReport {
    const char *name;
    Interval when;
} PhaseReport;

/* Something that failed without ending the run. */
typedef struct FailureReport {
    const char *database; /* or NULL */
    const char *message;
    const char *detail;
} FailureReport;

/* Seconds and bytes. */
typedef struct RehearsalReport {
    double downtime;
    double staged_downtime; /* 0 without a stage */
    uint64_t dump_locks;
    uint64_t lock_capacity;
    uint64_t backend_memory;
    uint64_t disk;
    const char *preloaded_libraries;
} RehearsalReport;

typedef struct Report {
    double started;
    int fd; /* -1 without a file */
    const char *path;
    size_t jobs;
    size_t peak_connections;
    VEC(DatabaseReport *) databases;
    VEC(PhaseReport) phases;
    VEC(FailureReport) failures;
    bool is_rehearsal;
    RehearsalReport rehearsal;
    Arena arena;
} Report;

/*
 * Starts the clock.  If "path" is not NULL the file is opened now, so that it cannot be what
 * fails at the end, and says "failed" until it is written again.  Call report_free() either way.
 */
bool report_open(Report *report, const char *path, Error *error) MUST_CHECK;

double report_now(const Report *report);
DatabaseReport *report_add_database(Report *report, const char *name) NEVER_NULL;

void report_add_failure(Report *report, const char *database, const Error *error);

/* Adds a phase that ends now, and returns that time.  The name is borrowed. */
double report_add_phase(Report *report, const char *name, double start);

/* Adds "dump" and "restore", each from its first database's start to its last one's end. */
void report_add_database_phases(Report *report);

/* 0 if there is no such phase. */
double report_phase_seconds(const Report *report, const char *name);

/* Of this process, in bytes. */
uint64_t report_peak_memory(void);

/* "failure" is NULL for a run that succeeded. */
bool report_write(Report *report, const Error *failure, Error *error) MUST_CHECK;

/* For a command that fails before it has begun, so that no earlier "ok" survives it. */
void report_refusal(const char *path, const Error *failure);

void report_free(Report *report);

#endif
