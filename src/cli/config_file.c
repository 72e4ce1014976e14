#include "cli/config_file.h"

#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BLANKS " \t\f\v"

/* Word processors put these in the place of quotes and spaces. */
#define PUNCTUATION_PREFIX "\xe2\x80"
#define NO_BREAK_SPACE "\xc2\xa0"

static bool take(Span *text, const char *prefix)
{
    size_t length = strlen(prefix);

    if (text->length < length || memcmp(text->start, prefix, length) != 0)
        return false;
    *text = (Span){text->start + length, text->length - length};
    return true;
}

/* Skips blanks, and returns whether nothing but a comment is left. */
static bool is_over(Span *line)
{
    span_skip(line, BLANKS);
    return line->length == 0 || *line->start == '#';
}

/* After the opening quote.  Inside, the quote is doubled or follows a backslash. */
static bool take_quoted(Span *line, const char *quote, Buf *value)
{
    while (line->length > 0) {
        if (take(line, quote)) {
            if (!take(line, quote))
                return true;
            buf_add_text(value, quote);
            continue;
        }
        if (line->length > 1 && (line->start[1] == '\\' || line->start[1] == *quote))
            take(line, "\\");
        buf_add_char(value, *line->start);
        span_advance(line);
    }
    return false;
}

static const char *parse_setting(ConfigReader *reader, Span line)
{
    buf_add_span(&reader->key, span_cut_before(&line, BLANKS "=#"));
    if (!is_over(&line))
        take(&line, "=");
    if (is_over(&line))
        return "The key has no value.";

    const char *quote = take(&line, "'") ? "'" : take(&line, "\"") ? "\"" : NULL;
    if (quote != NULL && !take_quoted(&line, quote, &reader->value))
        return "The quote is not closed.";
    if (quote == NULL) {
        buf_add_span(&reader->value, span_cut_before(&line, BLANKS "#"));
        if (strstr(buf_text(&reader->value), PUNCTUATION_PREFIX) != NULL ||
            strstr(buf_text(&reader->value), NO_BREAK_SPACE) != NULL)
            return "The value has a typographic quote or space.";
    }
    return is_over(&line) ? NULL : "Text follows the value. Put a value with spaces in quotes.";
}

bool config_file_next(ConfigReader *reader)
{
    buf_truncate(&reader->key, 0);
    buf_truncate(&reader->value, 0);
    while (reader->rest.length > 0) {
        Span line = span_cut_before(&reader->rest, "\r\n");

        take(&reader->rest, "\r");
        take(&reader->rest, "\n");
        take(&line, BYTE_ORDER_MARK);
        reader->line++;
        if (memchr(line.start, '\0', line.length) != NULL) {
            reader->complaint = "The line has a zero byte. Save the file as UTF-8.";
            return true;
        }
        if (!is_over(&line)) {
            reader->complaint = parse_setting(reader, line);
            return true;
        }
    }
    return false;
}

void config_file_free(ConfigReader *reader)
{
    buf_free(&reader->key);
    buf_free(&reader->value);
}
