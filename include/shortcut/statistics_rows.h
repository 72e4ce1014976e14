/* Statistics as rows of COPY text, each starting with the letter of its section. */
#ifndef SHORTCUT_STATISTICS_ROWS_H
#define SHORTCUT_STATISTICS_ROWS_H

#include "base/buf.h"

#define STATISTICS_OF_TABLE_COLUMNS 'T'
#define STATISTICS_OF_INDEX_COLUMNS 'I'
#define STATISTICS_EXTENDED 'E'
#define STATISTICS_OF_RELATIONS 'R'

/* Appends the rows as a VALUES list named "v", without their first fields. */
void statistics_rows_as_values(Span rows, size_t skipped_fields, const char *const *types,
                               size_t columns, Buf *out);

#endif
