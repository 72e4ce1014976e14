/*
 * Columns' statistics for a new major that has no function to import them.  The rows of
 * pg_statistic are copied slot by slot, with names in the place of OIDs that are not preserved.
 * The sections and the first two fields are those of shortcut/statistics.h.
 */
#ifndef SHORTCUT_CARRIED_STATISTICS_H
#define SHORTCUT_CARRIED_STATISTICS_H

#include "base/buf.h"
#include "base/major.h"

void carried_statistics_export(Major old_major, const char *dumped, Buf *out);
void carried_statistics_import(Span rows, Buf *out);

#endif
