#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/quote.h"

/* Formats first, so that the arguments may point into the buffer's owner. */
PRINTF_LIKE(1, 0) static char *format_line(const char *format, va_list arguments)
{
    char *text = mem_vformat(format, arguments);

    text[span_without_newlines(span_of(text)).length] = '\0';
    return text;
}

static bool add_line(Buf *buf, char *line)
{
    buf_separate(buf, "\n");
    buf_add_text(buf, line);
    free(line);
    return false;
}

bool error_set(Error *error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *line = format_line(format, arguments);
    va_end(arguments);
    error_clear(error);
    return add_line(&error->message, line);
}

bool error_detail(Error *error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    add_line(&error->detail, format_line(format, arguments));
    va_end(arguments);
    return false;
}

bool error_hint(Error *error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    add_line(&error->hint, format_line(format, arguments));
    va_end(arguments);
    return false;
}

bool error_prefix(Error *error, const char *text)
{
    char *rest = buf_take(&error->message);

    buf_format(&error->message, "%s%s", text, rest);
    free(rest);
    return false;
}

bool error_file(Error *error, const char *verb, const char *path)
{
    return error_set(error, "could not %s \"%s\": %s", verb, path, strerror(errno));
}

bool error_is_set(const Error *error)
{
    return error->message.length > 0;
}

void error_copy(Error *to, const Error *from)
{
    error_clear(to);
    buf_add_span(&to->message, buf_span(&from->message));
    buf_add_span(&to->detail, buf_span(&from->detail));
    buf_add_span(&to->hint, buf_span(&from->hint));
}

void error_clear(Error *error)
{
    buf_free(&error->message);
    buf_free(&error->detail);
    buf_free(&error->hint);
}

/* Continuation lines are indented, so that a user's text cannot pose as a line of ours. */
static void render_part(Buf *out, const char *level, const Buf *part)
{
    Span rest = buf_span(part);
    Span line;

    if (part->length == 0)
        return;
    buf_format(out, "pg_hoist: %s: ", level);
    while (span_split(&rest, '\n', &line)) {
        quote_printable(out, line);
        buf_add_text(out, rest.start ? "\n    " : "\n");
    }
}

void error_render(const Error *error, const char *level, Buf *out)
{
    render_part(out, level, &error->message);
    render_part(out, "detail", &error->detail);
    render_part(out, "hint", &error->hint);
}
