/*
 * Allocation: checked malloc, growable arrays and arenas.
 *
 * Nothing here returns NULL.  Running out of memory aborts the process, which is the one exit
 * that does not return to main(); under "upgrade" the guardian then stops the servers.
 */
#ifndef BASE_MEM_H
#define BASE_MEM_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MUST_CHECK __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_index, first) __attribute__((format(printf, format_index, first)))
#define NEVER_NULL __attribute__((returns_nonnull))
#define lengthof(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define MIN_OF(a, b) ((a) < (b) ? (a) : (b))
#define MAX_OF(a, b) ((a) > (b) ? (a) : (b))

/* Tunes the allocator for arrays that grow large.  Call it before any thread starts. */
void mem_init(void);

/* The caller frees these results with free().  mem_alloc() returns zeroed memory. */
void *mem_alloc(size_t count, size_t size) NEVER_NULL;
char *mem_strdup(const char *text) NEVER_NULL;
char *mem_strndup(const char *text, size_t length) NEVER_NULL;
char *mem_format(const char *format, ...) PRINTF_LIKE(1, 2) NEVER_NULL;
char *mem_vformat(const char *format, va_list arguments) PRINTF_LIKE(1, 0) NEVER_NULL;

/* Returns items, moved if need be, with room for at least "needed" elements. */
void *mem_grow(void *items, size_t *capacity, size_t needed, size_t size) NEVER_NULL;

/* A growable array.  All zeroes is an empty one; release it with free(v.items). */
#define VEC(type)                                                                                  \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count;                                                                              \
        size_t capacity;                                                                           \
    }
#define vec_push(v, item)                                                                          \
    ((v)->items = mem_grow((v)->items, &(v)->capacity, (v)->count + 1, sizeof(*(v)->items)),       \
     (v)->items[(v)->count] = (item), (void)(v)->count++)
#define vec_each(pointer, v)                                                                       \
    for (__typeof__(*(v)->items) *(pointer) = (v)->items;                                          \
         (pointer) != NULL && (pointer) < (v)->items + (v)->count; (pointer)++)

typedef VEC(uint32_t) IndexVec;

/* Many small allocations that die together.  All zeroes is an empty arena. */
typedef struct Arena {
    struct ArenaBlock *blocks;
    char *next;
    size_t left;
} Arena;

void *arena_alloc(Arena *arena, size_t size) NEVER_NULL;
char *arena_strndup(Arena *arena, const char *text, size_t length) NEVER_NULL;
char *arena_strdup(Arena *arena, const char *text) NEVER_NULL;
char *arena_strdup_or_null(Arena *arena, const char *text);
char *arena_format(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3) NEVER_NULL;

/* Frees every allocation and leaves the arena empty and usable. */
void arena_free(Arena *arena);

#endif
