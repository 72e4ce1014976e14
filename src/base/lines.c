#include "base/lines.h"

#include "base/copy_text.h"

bool lines_begin(Span *text, const char *signature)
{
    Span rest = *text;
    Span line;

    if (!span_split(&rest, '\n', &line) || !span_is(line, signature))
        return false;
    *text = rest;
    return true;
}

bool lines_next(Span *text, Span *key, Span *value)
{
    while (span_split(text, '\n', value))
        if (span_split(value, '\t', key) && value->start != NULL)
            return true;
    return false;
}

Span lines_find(Span text, const char *key)
{
    Span found = {0};

    for (Span name, value; lines_next(&text, &name, &value);)
        if (span_is(name, key))
            found = value;
    return found;
}

const char *lines_raw(Arena *arena, Span text, const char *key)
{
    Span value = lines_find(text, key);

    return value.start ? arena_strndup(arena, value.start, value.length) : NULL;
}

const char *lines_text(Arena *arena, Span text, const char *key)
{
    Span value = lines_find(text, key);

    return value.start ? copy_text_value(arena, value) : NULL;
}

bool lines_take_number(Span *value, uint32_t *number)
{
    Span field;
    uint64_t wide = 0;
    bool ok = span_split(value, '\t', &field) && span_to_uint(field, UINT32_MAX, &wide);

    *number = (uint32_t)wide;
    return ok;
}

void lines_add(Buf *out, const char *key, const char *value)
{
    if (value == NULL)
        return;
    buf_format(out, "%s\t", key);
    copy_text_encode(out, value);
    buf_add_char(out, '\n');
}
