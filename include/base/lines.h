/*
 * pg_hoist's own line formats, which docs/internals/formats.md describes.  The first line is a
 * signature with the number of the format.  Each further line has a key, a tab and a value.
 * A reader ignores the keys that it does not know, so a later release may add some.
 */
#ifndef BASE_LINES_H
#define BASE_LINES_H

#include "base/buf.h"

/* If the first line is this signature, cuts it off the text and returns true. */
bool lines_begin(Span *text, const char *signature) MUST_CHECK;

/* Cuts the next line that has a tab off the text.  False if there is none. */
bool lines_next(Span *text, Span *key, Span *value);

/* The value on the last line with this key.  Its "start" is NULL if there is no such line. */
Span lines_find(Span text, const char *key);

/* The same as a string, or NULL.  Each format holds its values either raw or as COPY text. */
const char *lines_raw(Arena *arena, Span text, const char *key);
const char *lines_text(Arena *arena, Span text, const char *key);

/* Cuts the first field off a value that has several.  False if that is not a number. */
bool lines_take_number(Span *value, uint32_t *number) MUST_CHECK;

/* Appends a line with the value as COPY text.  A NULL value gets no line. */
void lines_add(Buf *out, const char *key, const char *value);

#endif
