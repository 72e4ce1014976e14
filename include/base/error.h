/* Errors in PostgreSQL's three parts: what failed, a detail, a hint. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include "base/buf.h"

/* All zeroes means no error.  The holder calls error_clear(). */
typedef struct Error {
    Buf message;
    Buf detail; /* one line or several */
    Buf hint;
} Error;

/* Each returns false, so that a failing function can end with "return error_set(...)". */
bool error_set(Error *error, const char *format, ...) PRINTF_LIKE(2, 3);
bool error_detail(Error *error, const char *format, ...) PRINTF_LIKE(2, 3);
bool error_hint(Error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* Puts text before the message, and keeps the detail and the hint. */
bool error_prefix(Error *error, const char *text);

/* Sets 'could not VERB "PATH": ...' from errno. */
bool error_file(Error *error, const char *verb, const char *path);

bool error_is_set(const Error *error);
void error_copy(Error *to, const Error *from);
void error_clear(Error *error);

/* Renders the error as "pg_hoist: LEVEL: ..." lines that are safe on a terminal. */
void error_render(const Error *error, const char *level, Buf *out);

#endif
