/* What to tell the operator after a successful upgrade. */
#ifndef UPGRADE_SUMMARY_H
#define UPGRADE_SUMMARY_H

#include "report/report.h"
#include "upgrade/run_context.h"

/* Prints where the time went, and what to do next. */
void summary_print(const RunContext *context, const Report *report);

/* Only the first of those. */
void summary_print_times(const Report *report);

#endif
