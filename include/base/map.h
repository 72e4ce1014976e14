/* A hash map from byte strings to 32-bit values. */
#ifndef BASE_MAP_H
#define BASE_MAP_H

#include "base/buf.h"

#define MAP_NONE UINT32_MAX

/* All zeroes is an empty map.  It keeps its own copy of each key. */
typedef struct Map {
    struct MapSlot *slots;
    size_t capacity;
    size_t count;
    Arena keys;
} Map;

/* The value under a key, or MAP_NONE. */
uint32_t map_get(const Map *map, Span key);

/* The place of a key's value, which is MAP_NONE at first.  Valid until the next map_slot(). */
uint32_t *map_slot(Map *map, Span key) NEVER_NULL;

/* A number as a key, which lasts as long as the number. */
Span map_key(const uint32_t *number);

/* The map's own, terminated copy of the key, which lasts as long as the map. */
const char *map_intern(Map *map, Span key) NEVER_NULL;

void map_free(Map *map);

#endif
