#include "base/log.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/quote.h"
#include "base/terminal.h"

static void print_and_free(Buf *text)
{
    if (terminal_is_capable(STDERR_FILENO))
        (void)!file_write_all(STDERR_FILENO, TERMINAL_ERASE_BELOW, strlen(TERMINAL_ERASE_BELOW));
    (void)!file_write_all(STDERR_FILENO, text->data, text->length);
    buf_free(text);
}

void log_error(const Error *error, const char *level)
{
    Buf out = {0};

    if (!error_is_set(error))
        return;
    error_render(error, level, &out);
    print_and_free(&out);
}

void log_line(const char *format, ...)
{
    va_list arguments;
    Buf out = {0};

    va_start(arguments, format);
    char *line = mem_vformat(format, arguments);
    va_end(arguments);
    buf_add_text(&out, "pg_hoist: ");
    quote_printable(&out, span_without_newlines(span_of(line)));
    buf_add_char(&out, '\n');
    free(line);
    print_and_free(&out);
}
