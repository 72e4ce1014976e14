/* Whether the file systems allow a way of transferring the data files. */
#ifndef PREFLIGHT_ROOM_H
#define PREFLIGHT_ROOM_H

#include "report/report.h"

/* Adds what is missing to the report.  "target" is the new data directory, which need not exist. */
void room_check(const char *old_datadir, const char *target, Transfer transfer, Report *report);

#endif
