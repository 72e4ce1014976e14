/* What a rehearsal measured, and the estimate that follows from it. */
#ifndef REHEARSE_ESTIMATE_H
#define REHEARSE_ESTIMATE_H

#include "report/report.h"

/* The phases that the estimate reads, by their names in the report. */
#define ESTIMATE_UPGRADE "upgrade"
#define ESTIMATE_SAVING "saving"
#define ESTIMATE_SYNC "sync"

/* Sorts the phases by their start, and gives pg_upgrade's the names that they have in a rehearsal.
 */
void estimate_order_phases(Report *report);

/* Fills in the report's expected downtimes from its phases.  */
void estimate_downtime(Report *report, bool staged, bool switches);

/* Appends the summary for the operator. */
void estimate_describe(const Report *report, bool passed, const char *stage, Buf *out);

#endif
