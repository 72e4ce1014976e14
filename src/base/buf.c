#include "base/buf.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

Span span_of(const char *text)
{
    return (Span){text, strlen(text)};
}

bool span_equal(Span a, Span b)
{
    return a.length == b.length && (a.length == 0 || memcmp(a.start, b.start, a.length) == 0);
}

bool span_is(Span span, const char *text)
{
    return span_equal(span, span_of(text));
}

Span span_without_newlines(Span span)
{
    while (span.length > 0 && span.start[span.length - 1] == '\n')
        span.length--;
    return span;
}

bool span_to_uint(Span span, uint64_t max, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < span.length; i++) {
        uint64_t digit = (uint64_t)(unsigned char)span.start[i] - '0';

        if (digit > 9 || digit > max || *value > (max - digit) / 10)
            return false;
        *value = *value * 10 + digit;
    }
    return span.length > 0;
}

bool span_starts_with_any(Span text, const char *characters)
{
    return text.length > 0 && text.start[0] != '\0' && strchr(characters, text.start[0]) != NULL;
}

void span_advance(Span *text)
{
    *text = (Span){text->start + 1, text->length - 1};
}

void span_skip(Span *text, const char *characters)
{
    while (span_starts_with_any(*text, characters))
        span_advance(text);
}

Span span_cut_before(Span *text, const char *characters)
{
    const char *start = text->start;

    while (text->length > 0 && !span_starts_with_any(*text, characters))
        span_advance(text);
    return (Span){start, (size_t)(text->start - start)};
}

bool span_split(Span *rest, char separator, Span *field)
{
    if (rest->start == NULL)
        return false;

    const char *end = memchr(rest->start, separator, rest->length);
    *field = (Span){rest->start, end ? (size_t)(end - rest->start) : rest->length};
    *rest = end ? (Span){end + 1, rest->length - field->length - 1} : (Span){0};
    return true;
}

bool text_is(const char *a, const char *b)
{
    return a == b || (a != NULL && b != NULL && strcmp(a, b) == 0);
}

bool text_starts_with(const char *text, const char *prefix)
{
    return text != NULL && strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_is_empty(const char *text)
{
    return text == NULL || text[0] == '\0';
}

char *buf_reserve(Buf *buf, size_t length)
{
    buf->data = mem_grow(buf->data, &buf->capacity, buf->length + length + 1, 1);
    return buf->data + buf->length;
}

void buf_add(Buf *buf, const void *bytes, size_t length)
{
    char *end = buf_reserve(buf, length);

    if (length > 0)
        memcpy(end, bytes, length);
    end[length] = '\0';
    buf->length += length;
}

void buf_add_text(Buf *buf, const char *text)
{
    buf_add(buf, text, strlen(text));
}

void buf_add_span(Buf *buf, Span span)
{
    buf_add(buf, span.start, span.length);
}

void buf_add_line(Buf *buf, Span line)
{
    buf_add_span(buf, line);
    buf_add_char(buf, '\n');
}

void buf_add_char(Buf *buf, char c)
{
    buf_add(buf, &c, 1);
}

void buf_format(Buf *buf, const char *format, ...)
{
    size_t room = 256;

    for (;;) {
        va_list arguments;

        va_start(arguments, format);
        size_t length = (size_t)vsnprintf(buf_reserve(buf, room), room + 1, format, arguments);
        va_end(arguments);
        if (length <= room) {
            buf->length += length;
            return;
        }
        room = MIN_OF(length, SIZE_MAX / 2);
    }
}

void buf_separate(Buf *buf, const char *separator)
{
    if (buf->length > 0)
        buf_add_text(buf, separator);
}

void buf_add_replacing(Buf *buf, Span text, const char *from, const char *to)
{
    size_t length = strlen(from);
    const char *found;

    while (length > 0 && (found = memmem(text.start, text.length, from, length)) != NULL) {
        size_t before = (size_t)(found - text.start);

        buf_add(buf, text.start, before);
        buf_add_text(buf, to);
        text = (Span){found + length, text.length - before - length};
    }
    buf_add_span(buf, text);
}

const char *buf_text(const Buf *buf)
{
    return buf->data ? buf->data : "";
}

Span buf_span(const Buf *buf)
{
    return (Span){buf_text(buf), buf->length};
}

void buf_truncate(Buf *buf, size_t length)
{
    if (length < buf->length) {
        buf->length = length;
        buf->data[length] = '\0';
    }
}

void buf_drop_front(Buf *buf, size_t length)
{
    if (length > 0) {
        memmove(buf->data, buf->data + length, buf->length - length + 1);
        buf->length -= length;
    }
}

char *buf_take(Buf *buf)
{
    char *text = buf->data ? buf->data : mem_strdup("");

    *buf = (Buf){0};
    return text;
}

char *buf_finish(Buf *buf, Arena *arena)
{
    char *text = arena_strdup(arena, buf_text(buf));

    buf_free(buf);
    return text;
}

void buf_free(Buf *buf)
{
    free(buf->data);
    *buf = (Buf){0};
}

static void args_push(Args *args, char *owned)
{
    vec_push(args, owned);
    vec_push(args, NULL);
    args->count--;
}

void args_add(Args *args, const char *text)
{
    args_push(args, mem_strdup(text));
}

void args_format(Args *args, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    args_push(args, mem_vformat(format, arguments));
    va_end(arguments);
}

void args_add_all(Args *args, char *const *texts)
{
    for (; texts != NULL && *texts != NULL; texts++)
        args_add(args, *texts);
}

bool args_contain(const Args *args, const char *text)
{
    vec_each (item, args)
        if (text_is(*item, text))
            return true;
    return false;
}

void args_free(Args *args)
{
    vec_each (item, args)
        free(*item);
    free(args->items);
    *args = (Args){0};
}

bool span_contains(Span text, const char *part)
{
    return span_after(text, part).start != NULL;
}

Span span_after(Span text, const char *mark)
{
    const char *found = memmem(text.start, text.length, mark, strlen(mark));

    if (found == NULL)
        return (Span){0};
    found += strlen(mark);
    return (Span){found, text.length - (size_t)(found - text.start)};
}

Span span_after_last(Span text, const char *mark)
{
    for (Span rest; (rest = span_after(text, mark)).start != NULL;)
        text = rest;
    return text;
}
