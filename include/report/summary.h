/* The parts of a report that a command prints at its end. */
#ifndef REPORT_SUMMARY_H
#define REPORT_SUMMARY_H

#include "report/report.h"

/* What was upgraded, and where the time went. */
void summary_print_times(const Report *report);

/* A line for each change of the configuration. */
void summary_print_changes(const Report *report, int fd);

/* On standard output: those changes, and each warning and failure with its hint. */
void summary_print_findings(const Report *report);

/* Appends how many databases were taken from the stage and how many restored, as a clause. */
void summary_count_paths(const Report *report, Buf *out);

/* Writes the report's file, and prints the error if it is set. */
void summary_print_result(Report *report, const Error *error);

#endif
