#include "base/quote.h"

#include <string.h>

static void add_doubling(Buf *out, Span text, char quote, bool backslashes)
{
    size_t copied = 0;

    buf_add_char(out, quote);
    for (size_t i = 0; i < text.length; i++) {
        /* The byte ends one run and begins the next, and so is written twice. */
        if (text.start[i] == quote || (backslashes && text.start[i] == '\\')) {
            buf_add(out, text.start + copied, i + 1 - copied);
            copied = i;
        }
    }
    buf_add(out, text.start + copied, text.length - copied);
    buf_add_char(out, quote);
}

void quote_identifier(Buf *out, const char *name)
{
    add_doubling(out, span_of(name), '"', false);
}

void quote_qualified(Buf *out, const char *schema, const char *name)
{
    if (!text_is_empty(schema)) {
        quote_identifier(out, schema);
        buf_add_char(out, '.');
    }
    quote_identifier(out, name);
}

void quote_literal(Buf *out, Span text)
{
    if (memchr(text.start, '\\', text.length) != NULL)
        buf_add_text(out, " E");
    add_doubling(out, text, '\'', true);
}

void quote_shell(Buf *out, const char *text)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:=@,+";

    if (text[0] != '\0' && text[strspn(text, plain)] == '\0') {
        buf_add_text(out, text);
        return;
    }
    buf_add_char(out, '\'');
    buf_add_replacing(out, span_of(text), "'", "'\\''");
    buf_add_char(out, '\'');
}

static void add_with_backslashes(Buf *out, const char *text, const char *special)
{
    for (; *text != '\0'; text++) {
        if (strchr(special, *text) != NULL)
            buf_add_char(out, '\\');
        buf_add_char(out, *text);
    }
}

void quote_within_double_quotes(Buf *out, const char *text)
{
    add_with_backslashes(out, text, "\\\"$`");
}

void quote_conninfo(Buf *out, const char *text)
{
    buf_add_char(out, '\'');
    add_with_backslashes(out, text, "'\\");
    buf_add_char(out, '\'');
}

/* The length of the well-formed character at the start of the text, or 0. */
static size_t utf8_decode(const unsigned char *text, size_t available, uint32_t *code)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = text[0] < 0x80 ? 1 : text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;

    if (length > available || (text[0] & 0xc0) == 0x80 || text[0] > 0xf4)
        return 0;
    *code = length == 1 ? text[0] : text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (text[i] & 0x3fU);
    }
    if (*code < smallest[length] || *code > 0x10ffff || (*code >= 0xd800 && *code < 0xe000))
        return 0;
    return length;
}

static void add_escaped(Buf *out, Span text, bool keep_controls)
{
    const unsigned char *bytes = (const unsigned char *)text.start;

    for (size_t i = 0; i < text.length;) {
        uint32_t code = 0;
        size_t length = utf8_decode(bytes + i, text.length - i, &code);
        bool control = (code < 0x20 && code != '\t') || (code >= 0x7f && code < 0xa0);

        if (length == 0 || (control && !keep_controls)) {
            buf_format(out, "\\x%02x", bytes[i++]);
        } else {
            buf_add(out, bytes + i, length);
            i += length;
        }
    }
}

void quote_printable(Buf *out, Span text)
{
    add_escaped(out, text, false);
}

void quote_utf8(Buf *out, Span text)
{
    add_escaped(out, text, true);
}

void quote_line(Buf *out, const char *label, const char *text)
{
    buf_add_text(out, label);
    quote_printable(out, span_of(text));
    buf_add_char(out, '\n');
}
