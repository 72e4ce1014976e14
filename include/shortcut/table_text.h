/* The columns and checks in the CREATE TABLE of an upgrade's archive. */
#ifndef SHORTCUT_TABLE_TEXT_H
#define SHORTCUT_TABLE_TEXT_H

#include "archive/archive.h"
#include "base/lexer.h"

/* Names are as they are written. */
typedef struct ColumnText {
    Span whole;
    Span name;
    Span not_null;      /* the clause, or empty */
    Span not_null_name; /* empty if the server is to choose it */
} ColumnText;

typedef struct CheckText {
    Span whole;
    Span with_comma;
    Span name;
} CheckText;

/* All zeroes is ready for reading.  The spans point into the entry's definition. */
typedef struct TableText {
    Script script;
    VEC(ColumnText) columns; /* by number, dropped ones included */
    VEC(CheckText) checks;
    bool has_options; /* a constraint is NO INHERIT or NOT ENFORCED */
} TableText;

/* Replaces the contents.  False if the definition is not as pg_dump is known to write it. */
bool table_text_read(TableText *table, const Archive *archive,
                     const ArchiveEntry *entry) MUST_CHECK;

void table_text_free(TableText *table);

#endif
