#include "base/map.h"

#include <stdlib.h>
#include <string.h>

struct MapSlot {
    const char *key; /* NULL while the slot is free */
    uint32_t length;
    uint32_t value;
};

/* FNV-1a, with the high half folded in because only low bits choose the slot. */
static size_t hash_of(Span key)
{
    uint64_t hash = 0xcbf29ce484222325U;

    for (size_t i = 0; i < key.length; i++)
        hash = (hash ^ (unsigned char)key.start[i]) * 0x100000001b3U;
    return (size_t)(hash ^ (hash >> 32));
}

static struct MapSlot *probe(const Map *map, Span key)
{
    for (size_t i = hash_of(key);; i++) {
        struct MapSlot *slot = &map->slots[i & (map->capacity - 1)];

        if (slot->key == NULL ||
            (slot->length == key.length && memcmp(slot->key, key.start, key.length) == 0))
            return slot;
    }
}

static void grow(Map *map)
{
    struct MapSlot *old = map->slots;
    size_t old_capacity = map->capacity;

    map->capacity = MAX_OF(old_capacity * 2, 64);
    map->slots = mem_alloc(map->capacity, sizeof(*map->slots));
    for (size_t i = 0; i < old_capacity; i++)
        if (old[i].key != NULL)
            *probe(map, (Span){old[i].key, old[i].length}) = old[i];
    free(old);
}

static struct MapSlot *enter(Map *map, Span key)
{
    if (map->count >= map->capacity / 4 * 3)
        grow(map);

    struct MapSlot *slot = probe(map, key);
    if (slot->key == NULL) {
        slot->key = arena_strndup(&map->keys, key.start, key.length);
        slot->length = (uint32_t)key.length;
        slot->value = MAP_NONE;
        map->count++;
    }
    return slot;
}

uint32_t map_get(const Map *map, Span key)
{
    if (map->count == 0)
        return MAP_NONE;

    const struct MapSlot *slot = probe(map, key);
    return slot->key ? slot->value : MAP_NONE;
}

uint32_t *map_slot(Map *map, Span key)
{
    return &enter(map, key)->value;
}

const char *map_intern(Map *map, Span key)
{
    return enter(map, key)->key;
}

Span map_key(const uint32_t *number)
{
    return (Span){(const char *)number, sizeof(*number)};
}

void map_free(Map *map)
{
    free(map->slots);
    arena_free(&map->keys);
    *map = (Map){0};
}
