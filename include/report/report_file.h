/* A report as a JSON file.  docs/report.md lists the keys. */
#ifndef REPORT_REPORT_FILE_H
#define REPORT_REPORT_FILE_H

#include "report/report.h"

/*
 * Starts the clock and opens the files now, so that they cannot be what fails at the end.  The
 * report says "failed" until it is written again.  Call report_free() either way.
 */
bool report_open(Report *report, const Settings *settings, Error *error) MUST_CHECK;

/* "failure" is NULL for a run that succeeded. */
bool report_write(Report *report, const Error *failure, Error *error) MUST_CHECK;

/* For a command that fails before it has begun, so that no earlier "ok" survives it. */
void report_refusal(const Settings *settings, const Error *failure);

#endif
