#include "base/copy_text.h"

#include <string.h>

static const char letters[] = "bfnrtv\\";
static const char meanings[] = "\b\f\n\r\t\v\\";

void copy_text_encode(Buf *out, const char *text)
{
    for (; *text != '\0'; text++) {
        const char *special = strchr(meanings, *text);

        if (special != NULL)
            buf_add_char(out, '\\');
        buf_add(out, special ? &letters[special - meanings] : text, 1);
    }
}

bool copy_text_is_null(Span field)
{
    return span_is(field, "\\N");
}

void copy_text_decode(Buf *out, Span field)
{
    Span plain;

    if (copy_text_is_null(field))
        field = span_of("");
    while (span_split(&field, '\\', &plain)) {
        buf_add_span(out, plain);
        if (field.length == 0)
            break;

        const char *letter = memchr(letters, *field.start, sizeof(letters) - 1);
        buf_add(out, letter ? &meanings[letter - letters] : field.start, 1);
        field = (Span){field.start + 1, field.length - 1};
    }
}

char *copy_text_value(Arena *arena, Span field)
{
    Buf value = {0};

    copy_text_decode(&value, field);
    return buf_finish(&value, arena);
}
