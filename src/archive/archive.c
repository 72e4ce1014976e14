#include "archive/archive.h"

#include <stdlib.h>
#include <string.h>

#include "base/quote.h"

static uint32_t id_at(const Archive *archive, size_t rank)
{
    return archive->entries.items[archive->by_id.items[rank]].id;
}

uint32_t archive_find(const Archive *archive, uint32_t id)
{
    size_t low = 0;
    size_t high = archive->by_id.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (id_at(archive, middle) == id)
            return archive->by_id.items[middle];
        if (id_at(archive, middle) < id)
            low = middle + 1;
        else
            high = middle;
    }
    return ARCHIVE_NO_ENTRY;
}

const ArchiveEntry *archive_dependency(const Archive *archive, const ArchiveEntry *entry,
                                       uint32_t n)
{
    uint32_t position = archive_find(archive, entry->dependencies[n]);

    return position == ARCHIVE_NO_ENTRY ? NULL : &archive->entries.items[position];
}

uint32_t archive_position(const Archive *archive, const ArchiveEntry *entry)
{
    return (uint32_t)(entry - archive->entries.items);
}

const char *archive_object_list(const ArchiveEntry *group)
{
    return text_is_empty(group->copy) ? group->defn : group->copy;
}

const ArchiveEntry *archive_first(const Archive *archive, const char *desc)
{
    vec_each (entry, &archive->entries)
        if (text_is(entry->desc, desc))
            return entry;
    return NULL;
}

void archive_describe(const ArchiveEntry *entry, Buf *out)
{
    buf_format(out, "%s ", entry->desc);
    quote_qualified(out, entry->schema, entry->tag);
}

static int compare_ids(const void *a, const void *b, void *context)
{
    const ArchiveEntry *entries = context;
    uint32_t left = entries[*(const uint32_t *)a].id;
    uint32_t right = entries[*(const uint32_t *)b].id;

    return (left > right) - (left < right);
}

uint32_t archive_index(Archive *archive)
{
    archive->by_id.count = 0;
    for (uint32_t i = 0; i < archive->entries.count; i++)
        vec_push(&archive->by_id, i);
    if (archive->by_id.count > 1)
        qsort_r(archive->by_id.items, archive->by_id.count, sizeof(uint32_t), compare_ids,
                archive->entries.items);
    for (size_t i = 1; i < archive->by_id.count; i++)
        if (id_at(archive, i) == id_at(archive, i - 1))
            return id_at(archive, i);
    return 0;
}

void archive_insert(Archive *archive, size_t position, const ArchiveEntry *entries, size_t count)
{
    size_t following = archive->entries.count - position;

    if (count == 0)
        return;
    archive->entries.count += count;
    archive->entries.items = mem_grow(archive->entries.items, &archive->entries.capacity,
                                      archive->entries.count, sizeof(*entries));

    ArchiveEntry *gap = archive->entries.items + position;
    memmove(gap + count, gap, following * sizeof(*entries));
    memcpy(gap, entries, count * sizeof(*entries));
    archive_index(archive);
}

void archive_reorder(Archive *archive, const IndexVec *order)
{
    ArchiveEntry *entries = mem_alloc(order->count, sizeof(*entries));

    for (size_t i = 0; i < order->count; i++)
        entries[i] = archive->entries.items[order->items[i]];
    free(archive->entries.items);
    archive->entries.items = entries;
    archive->entries.capacity = order->count;
    archive_index(archive);
}

void archive_redefine(Archive *archive, uint32_t position, Span definition)
{
    ArchiveEntry *entry = &archive->entries.items[position];

    if (definition.length == 0 || definition.length > strlen(entry->defn)) {
        entry->defn = arena_strndup(&archive->strings, definition.start, definition.length);
    } else {
        char *text = memcpy((char *)entry->defn, definition.start, definition.length);

        text[definition.length] = '\0';
    }
}

Archive *archive_derive(const Archive *archive)
{
    Archive *derived = mem_alloc(1, sizeof(*derived));

    memcpy(derived, archive, offsetof(Archive, entries));
    return derived;
}

ArchiveEntry *archive_add_own(Archive *archive, const char *desc, const char *sql)
{
    ArchiveEntry entry = {.id = ARCHIVE_FIRST_OWN_ID + (uint32_t)archive->entries.count,
                          .tag = archive->database,
                          .desc = desc,
                          .defn = arena_strdup(&archive->strings, sql),
                          .section = SECTION_PRE_DATA};

    vec_push(&archive->entries, entry);
    return &archive->entries.items[archive->entries.count - 1];
}

void archive_free(Archive *archive)
{
    if (archive == NULL)
        return;
    free(archive->entries.items);
    free(archive->by_id.items);
    arena_free(&archive->strings);
    map_free(&archive->shared_strings);
    free(archive);
}
