/*
 * Takes out of the copied WAL all that does not concern the copied files.
 *
 * Replayed as it is, production's WAL would harm production or fill the disk.  CREATE TABLESPACE
 * would link the copy to production's real directory, CREATE DATABASE would write a whole database
 * out, and a change to one page of a table would write every page before it.  So each such record
 * is overwritten with one of the same length that does nothing.  Only kinds of records that are
 * known to be harmless stay.  The format of a record's header is the same from 9.5 on.
 */
#ifndef COPY_WAL_FILTER_H
#define COPY_WAL_FILTER_H

#include "copy/layout.h"
#include "copy/wal_stream.h"

typedef struct WalRange {
    uint64_t start;
    uint64_t end;
    bool minimal; /* at that wal_level, the contents of a new relation are not in the WAL */
} WalRange;

/*
 * Moves the range's end back to that of its last whole record.  A relation that is created in the
 * range is added to the layout, because it may be a sequence or a rewritten catalog.
 */
bool wal_filter_run(WalStream *stream, WalRange *range, Layout *layout, Error *error) MUST_CHECK;

#endif
