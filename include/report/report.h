/* What a run did and when. */
#ifndef REPORT_REPORT_H
#define REPORT_REPORT_H

#include "base/settings.h"
#include "report/trace.h"

/* Seconds since the start of the run; 0 for a moment that was never reached. */
typedef struct Interval {
    double start;
    double end;
} Interval;

/* How far the replay of a database has come. */
typedef struct Tally {
    double start;
    size_t objects;
    size_t objects_done;
    double share_done; /* of the estimated work */
} Tally;

typedef struct DatabaseReport {
    const char *name;
    const char *path;   /* "replay", "stage" or "stock" */
    const char *reason; /* why it did not take the path that it might have; or NULL */
    size_t entries;
    size_t patched_entries;
    const char *first_change; /* if there are any */
    size_t batches;
    size_t retried_batches;
    Tally tally;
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

typedef struct SlowObject {
    const char *database;
    char *object;
    double seconds;
} SlowObject;

/* Something that went wrong without ending the run. */
typedef struct FailureReport {
    const char *database; /* or NULL */
    const char *message;
    const char *detail;
    const char *hint;
    bool afterwards; /* it is for the time after the upgrade */
} FailureReport;

/* How the new cluster's configuration differs from the old one's. */
typedef struct ChangeReport {
    const char *parameter;
    const char *change; /* "renamed", "removed", "moved", "added" or "default" */
    const char *file;   /* relative to the new data directory; or NULL */
    size_t line;
    const char *detail;
} ChangeReport;

/* One of the checks that end a cutover. */
typedef struct HealthReport {
    const char *name;
    bool ok;
    const char *detail;
} HealthReport;

/* Seconds and bytes. */
typedef struct RehearsalReport {
    bool finished; /* it has come to its end, perhaps with failures */
    double downtime;
    double staged_downtime;  /* 0 without a stage */
    double changed_downtime; /* likewise; if the schema changes after the stage was made */
    uint64_t relations;      /* whose files a switch transfers */
    uint64_t lock_capacity;
    uint64_t backend_memory;
    uint64_t disk;
    const char *preloaded_libraries;
} RehearsalReport;

typedef struct Report {
    double started;
    const Settings *settings; /* borrowed */
    bool pipelined;           /* as asked for, until the run finds that it cannot be */
    int fd;                   /* -1 without a file */
    Trace trace;
    const char *phase; /* the one that report_enter_phase() began, or NULL */
    double phase_start;
    const char *old_server_options; /* pg_hoist's own, or NULL; the caller's may hold a password */
    const char *new_server_options;
    size_t peak_connections;
    VEC(DatabaseReport *) databases;
    VEC(PhaseReport) phases;
    VEC(SlowObject) slowest; /* the slowest first */
    VEC(FailureReport) failures;
    VEC(FailureReport) warnings;
    VEC(ChangeReport) changes;
    size_t differences; /* that --verify=warn has let pass */
    bool kit_written;
    bool switched;             /* the stage has become the new cluster, without pg_upgrade */
    const char *switch_reason; /* why it has not, if there is a stage */
    bool is_rehearsal;
    RehearsalReport rehearsal;

    bool is_cutover;
    Interval outage;
    double expected_outage; /* 0 without a rehearsal */
    const char *serving;    /* "old", "new" or NULL */
    VEC(HealthReport) health;

    Arena arena;
} Report;

/* Starts the clock, for a run that writes no file whatever its settings say. */
void report_init(Report *report, const Settings *settings);

double report_now(const Report *report);
DatabaseReport *report_add_database(Report *report, const char *name) NEVER_NULL;

/* Each prints the message and records it.  "database" may be NULL. */
void report_fail(Report *report, const char *database, const Error *error);
void report_warn(Report *report, const char *database, const Error *warning);

/* A warning of something to do after the upgrade. */
void report_warn_for_later(Report *report, const char *database, const Error *warning);

/* Records, without printing them, the failures, warnings and changes of another report. */
void report_take_findings(Report *report, const Report *other);

/* The strings are copied. */
void report_add_change(Report *report, ChangeReport change);

/* Sets the error if there are failures. */
void report_count_failures(const Report *report, Error *error);

/* Adds a phase that ends now, and returns that time.  The name is borrowed. */
double report_add_phase(Report *report, const char *name, double start);

/* Ends the phase that this function began, if any, and begins the next unless that is NULL. */
void report_enter_phase(Report *report, const char *name);

/* Inserts "dump" and "restore", each from its first database's start to its last one's end. */
void report_add_database_phases(Report *report, size_t position);

/* Whether an object that took so long is among the slowest, and so worth adding. */
bool report_is_slow(const Report *report, double seconds);
void report_add_object(Report *report, const DatabaseReport *database, const char *object,
                       double seconds);

/* 0 if there is no such phase. */
double report_phase_seconds(const Report *report, const char *name);

/* Of this process, in bytes. */
uint64_t report_peak_memory(void);

void report_free(Report *report);

#endif
