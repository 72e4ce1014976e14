/*
 * Fields of COPY's text format, in which no value holds a tab or a line end.  pg_hoist's own files
 * use it for names and paths too.  Each function that takes "out" appends to it.
 */
#ifndef BASE_COPY_TEXT_H
#define BASE_COPY_TEXT_H

#include "base/buf.h"

void copy_text_encode(Buf *out, const char *text);

/* Undoes the escapes that COPY TO writes.  NULL reads as an empty string. */
void copy_text_decode(Buf *out, Span field);
char *copy_text_value(Arena *arena, Span field) NEVER_NULL;

bool copy_text_is_null(Span field);

#endif
