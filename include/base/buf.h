/* Growable text, borrowed slices of text, and argument vectors. */
#ifndef BASE_BUF_H
#define BASE_BUF_H

#include "base/mem.h"

/* Bytes owned by someone else, not terminated. */
typedef struct Span {
    const char *start;
    size_t length;
} Span;

/* Arguments for a "%.*s" conversion. */
#define SPAN_ARGS(span) (int)(span).length, (span).start

Span span_of(const char *text);
bool span_equal(Span a, Span b);
bool span_is(Span span, const char *text);

/* Without those at its end. */
Span span_without_newlines(Span span);

bool span_contains(Span text, const char *part);

/* The text after the first mark; "start" is NULL if there is none. */
Span span_after(Span text, const char *mark);

/* The text after the last, or all of it. */
Span span_after_last(Span text, const char *mark);

/* Strict decimal parsing: digits only, and no more than "max". */
bool span_to_uint(Span span, uint64_t max, uint64_t *value) MUST_CHECK;

/* Cuts the text before the next separator off "rest".  False once nothing is left. */
bool span_split(Span *rest, char separator, Span *field);

/* Each cuts something off the front of "text".  A zero byte is never among the "characters". */
void span_advance(Span *text);
void span_skip(Span *text, const char *characters);
Span span_cut_before(Span *text, const char *characters);

bool span_starts_with_any(Span text, const char *characters);

/* NULL-tolerant comparisons: NULL equals only NULL, and has no prefix. */
bool text_is(const char *a, const char *b);
bool text_starts_with(const char *text, const char *prefix);
bool text_is_empty(const char *text);

/* All zeroes is an empty buffer.  Once written to, data is always terminated. */
typedef struct Buf {
    char *data;
    size_t length;
    size_t capacity;
} Buf;

void buf_add(Buf *buf, const void *bytes, size_t length);
void buf_add_text(Buf *buf, const char *text);
void buf_add_span(Buf *buf, Span span);
void buf_add_char(Buf *buf, char c);
void buf_add_line(Buf *buf, Span line);
void buf_format(Buf *buf, const char *format, ...) PRINTF_LIKE(2, 3);

/* Returns the end of the text, with room for so many bytes and a terminator after it. */
char *buf_reserve(Buf *buf, size_t length) NEVER_NULL;

/* Adds the separator unless the buffer is empty. */
void buf_separate(Buf *buf, const char *separator);

/* Adds text with every "from" replaced by "to". */
void buf_add_replacing(Buf *buf, Span text, const char *from, const char *to);

const char *buf_text(const Buf *buf) NEVER_NULL;
Span buf_span(const Buf *buf);
void buf_truncate(Buf *buf, size_t length);
void buf_drop_front(Buf *buf, size_t length);

/* Hands the text to the caller, who frees it, and leaves the buffer empty. */
char *buf_take(Buf *buf) NEVER_NULL;

/* Moves the text into the arena, and leaves the buffer empty. */
char *buf_finish(Buf *buf, Arena *arena) NEVER_NULL;
void buf_free(Buf *buf);

/* Owns copies of its strings.  Once added to, items[count] is NULL, as execv() wants. */
typedef VEC(char *) Args;

void args_add(Args *args, const char *text);
void args_format(Args *args, const char *format, ...) PRINTF_LIKE(2, 3);
void args_add_all(Args *args, char *const *texts);
bool args_contain(const Args *args, const char *text);
void args_free(Args *args);

#endif
