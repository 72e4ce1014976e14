#include "base/mem.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ARENA_BLOCK_SIZE ((size_t)64 * 1024)
#define MAPPED_BYTES (4 * 1024 * 1024)

struct ArenaBlock {
    struct ArenaBlock *next;
    uint64_t data[];
};

/*
 * Left alone, glibc raises its threshold for mappings whenever it frees one.  Large arrays then
 * grow in the heap, and their earlier copies stay resident: a tenth of the peak on a large schema.
 */
void mem_init(void)
{
    (void)mallopt(M_MMAP_THRESHOLD, MAPPED_BYTES);
    (void)mallopt(M_TRIM_THRESHOLD, 2 * MAPPED_BYTES);
}

static void *checked(void *pointer)
{
    if (pointer == NULL) {
        (void)fputs("pg_hoist: error: out of memory\n", stderr);
        abort();
    }
    return pointer;
}

void *mem_alloc(size_t count, size_t size)
{
    return checked(calloc(MAX_OF(count, 1), MAX_OF(size, 1)));
}

char *mem_strdup(const char *text)
{
    return mem_strndup(text, strlen(text));
}

char *mem_strndup(const char *text, size_t length)
{
    return memcpy(mem_alloc(length + 1, 1), text, length);
}

char *mem_vformat(const char *format, va_list arguments)
{
    char *text;

    return checked(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *mem_format(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *text = mem_vformat(format, arguments);
    va_end(arguments);
    return text;
}

void *mem_grow(void *items, size_t *capacity, size_t needed, size_t size)
{
    if (items != NULL && needed <= *capacity)
        return items;
    *capacity = MAX_OF(needed, *capacity + *capacity / 2 + 8);
    return checked(reallocarray(items, *capacity, size));
}

static char *arena_block(Arena *arena, size_t size)
{
    struct ArenaBlock *block = mem_alloc(1, sizeof(*block) + size);

    block->next = arena->blocks;
    arena->blocks = block;
    return (char *)block->data;
}

static char *arena_take(Arena *arena, size_t size, size_t alignment)
{
    /* A large request gets its own block, so that the current one is not wasted. */
    if (size > ARENA_BLOCK_SIZE / 8)
        return arena_block(arena, size);

    size_t padding = arena->left % alignment;
    if (arena->next == NULL || arena->left - padding < size) {
        arena->next = arena_block(arena, ARENA_BLOCK_SIZE);
        arena->left = ARENA_BLOCK_SIZE;
        padding = 0;
    }
    char *result = arena->next + padding;
    arena->next = result + size;
    arena->left -= padding + size;
    return result;
}

void *arena_alloc(Arena *arena, size_t size)
{
    return arena_take(arena, size, sizeof(uint64_t));
}

char *arena_strndup(Arena *arena, const char *text, size_t length)
{
    return memcpy(arena_take(arena, length + 1, 1), text, length);
}

char *arena_strdup(Arena *arena, const char *text)
{
    return arena_strndup(arena, text, strlen(text));
}

char *arena_strdup_or_null(Arena *arena, const char *text)
{
    return text ? arena_strdup(arena, text) : NULL;
}

char *arena_format(Arena *arena, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *text = mem_vformat(format, arguments);
    va_end(arguments);

    char *copy = arena_strdup(arena, text);
    free(text);
    return copy;
}

void arena_free(Arena *arena)
{
    while (arena->blocks != NULL) {
        struct ArenaBlock *next = arena->blocks->next;

        free(arena->blocks);
        arena->blocks = next;
    }
    *arena = (Arena){0};
}
