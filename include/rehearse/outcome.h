/* What a rehearsal measured, and the estimate that follows from it. */
#ifndef REHEARSE_OUTCOME_H
#define REHEARSE_OUTCOME_H

#include "report/report.h"

/* Fills in the report's expected downtimes from its phases. */
void outcome_estimate(Report *report, bool staged);

/* Appends the summary for the operator. */
void outcome_describe(const Report *report, bool passed, const char *stage, Buf *out);

#endif
