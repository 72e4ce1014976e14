/* What a rehearsal measured, and the estimate that follows from it. */
#ifndef REHEARSE_ESTIMATE_H
#define REHEARSE_ESTIMATE_H

#include "report/report.h"

/* The phases that the estimate reads, by their names in the report. */
#define ESTIMATE_INITDB "initdb"
#define ESTIMATE_CHECKS "checks"
#define ESTIMATE_DUMP_AND_RESTORE "dump and restore"
#define ESTIMATE_LIST "list relations"
#define ESTIMATE_LINK "link files"
#define ESTIMATE_REMOVE "remove files"
#define ESTIMATE_SYNC "sync"

/* Fills in the report's expected downtimes from its phases.  With digests a stage needs no dump. */
void estimate_downtime(Report *report, bool staged, bool digests);

/* Appends the summary for the operator. */
void estimate_describe(const Report *report, bool passed, const char *stage, Buf *out);

#endif
