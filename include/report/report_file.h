/* A report as a JSON file.  docs/report.md lists the keys. */
#ifndef REPORT_REPORT_FILE_H
#define REPORT_REPORT_FILE_H

#include "base/json.h"
#include "report/report.h"

/*
 * Starts the clock and opens the files now, so that they cannot be what fails at the end.  The
 * report says "failed" until it is written again.  Call report_free() either way.
 */
bool report_open(Report *report, const Settings *settings, Error *error) MUST_CHECK;

/* "failure" is NULL for a run that succeeded. */
bool report_write(Report *report, const Error *failure, Error *error) MUST_CHECK;

/* For a run whose exit status must tell of its work, and not of its report. */
void report_write_or_warn(Report *report, const Error *failure);

/* For a command that may wait long before it opens its report. */
bool report_mark_unfinished(const Settings *settings, Error *error) MUST_CHECK;

/* For a command that fails before it has begun, so that no earlier "ok" survives it. */
void report_refusal(const Settings *settings, const Error *failure);

/* For a command whose report is not a run's.  It takes over the object, and adds the format. */
bool report_write_json(const char *path, json_t *object, Error *error) MUST_CHECK;

#endif
