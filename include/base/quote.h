/* Keeping users' text as text.  Each function appends to "out". */
#ifndef BASE_QUOTE_H
#define BASE_QUOTE_H

#include "base/buf.h"

/* A double-quoted SQL identifier. */
void quote_identifier(Buf *out, const char *name);

/* "schema"."name", or "name" alone when the schema is NULL or empty. */
void quote_qualified(Buf *out, const char *schema, const char *name);

/* A SQL string that reads the same under either standard_conforming_strings. */
void quote_literal(Buf *out, Span text);

/* A word for a POSIX shell, quoted only where it must be. */
void quote_shell(Buf *out, const char *text);

/* Shell text that pg_upgrade will put between double quotes, as it does with -o and -O. */
void quote_within_double_quotes(Buf *out, const char *text);

/* A value in a libpq connection string. */
void quote_conninfo(Buf *out, const char *text);

/* Valid UTF-8 with no control character but tab; any other byte becomes \xNN. */
void quote_printable(Buf *out, Span text);

/* The label, the text as quote_printable() writes it, and a newline. */
void quote_line(Buf *out, const char *label, const char *text);

/* Valid UTF-8, control characters kept; any other byte becomes \xNN. */
void quote_utf8(Buf *out, Span text);

#endif
