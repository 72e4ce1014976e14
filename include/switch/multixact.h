/*
 * Writes pg_multixact in the format of 19, whose offsets have 64 bits.  A multixact keeps its
 * number, which rows refer to.  No lock outlasts a shutdown, so it keeps only one member: the one
 * that has updated the row, if there is any.
 */
#ifndef SWITCH_MULTIXACT_H
#define SWITCH_MULTIXACT_H

#include "cluster/control.h"

/* Both are directories like pg_multixact, and the subdirectories of "to" are empty.  It syncs. */
bool multixact_convert(const char *from, const char *to, const Counters *counters, size_t page_size,
                       unsigned mode, uint64_t *next_offset, Error *error) MUST_CHECK;

#endif
