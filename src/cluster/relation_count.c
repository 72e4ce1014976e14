#include "cluster/relation_count.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/page.h"
#include "base/path.h"
#include "base/sql.h"
#include "cluster/datadir.h"

#define PG_CLASS_OID 1259
#define PG_ATTRIBUTE_OID 1249
#define PG_PROC_OID 1255

/* More than any sensible -j, and few enough that thousands of databases do not add up. */
#define MOST_DUMPS_AT_ONCE 64

/* Fewer than initdb makes in any major. */
#define SYSTEM_RELATIONS 280

/* The map is a magic number and a count, followed by pairs of OID and file number. */
static uint32_t file_number(const Buf *map, uint32_t oid)
{
    uint32_t pair[2];

    for (size_t at = sizeof(pair); at + sizeof(pair) <= map->length; at += sizeof(pair)) {
        memcpy(pair, map->data + at, sizeof(pair));
        if (pair[0] == oid)
            return pair[1];
    }
    return oid;
}

/* Counts rows whether dead or alive.  A file's size would also count pruned space. */
static uint64_t count_rows(FILE *file)
{
    char *page = mem_alloc(PAGE_LARGEST, 1);
    size_t page_size = 8192;
    uint64_t rows = 0;

    while (fread(page, sizeof(PageHeader), 1, file) == 1) {
        size_t stated = page_header(page).size_and_version & 0xff00U;

        if (stated >= 1024 && stated <= PAGE_LARGEST)
            page_size = stated;
        if (fread(page + sizeof(PageHeader), page_size - sizeof(PageHeader), 1, file) != 1)
            break;
        for (size_t i = page_line_count(page, page_size); i-- > 0;)
            rows += (unsigned)page_line(page, i).state == (unsigned)LINE_NORMAL;
    }
    free(page);
    return rows;
}

static void count_database(RelationCounts *counts, const char *directory, uint32_t oid,
                           Arena *arena)
{
    static const uint32_t growing[] = {PG_CLASS_OID, PG_ATTRIBUTE_OID, PG_PROC_OID,
                                       OBJECT_METADATA_OID};
    DatabaseCount count = {.oid = oid};
    Buf map = {0};

    /* Only the database's default tablespace has the map, and the catalogs. */
    if (!file_read(path_join(arena, directory, "pg_filenode.map"), &map))
        return;
    for (size_t i = 0; i < lengthof(growing); i++)
        count.bytes +=
            file_size(arena_format(arena, "%s/%" PRIu32, directory, file_number(&map, growing[i])));

    const char *first =
        arena_format(arena, "%s/%" PRIu32, directory, file_number(&map, PG_CLASS_OID));
    FILE *file;
    for (int segment = 0;
         (file = fopen(segment ? arena_format(arena, "%s.%d", first, segment) : first, "re"));
         segment++) {
        count.relations += count_rows(file);
        (void)fclose(file);
    }
    count.relations -= MIN_OF(count.relations, SYSTEM_RELATIONS);
    vec_push(counts, count);
    buf_free(&map);
}

static void count_databases(RelationCounts *counts, const char *directory, Arena *arena)
{
    Args names = {0};
    uint64_t oid;

    (void)!file_list(directory, &names);
    vec_each (name, &names)
        if (span_to_uint(span_of(*name), UINT32_MAX, &oid))
            count_database(counts, path_join(arena, directory, *name), (uint32_t)oid, arena);
    args_free(&names);
}

static int most_relations_first(const void *a, const void *b)
{
    uint64_t left = ((const DatabaseCount *)a)->relations;
    uint64_t right = ((const DatabaseCount *)b)->relations;

    return (left < right) - (left > right);
}

void relation_counts_sort(RelationCounts *counts)
{
    if (counts->count > 1)
        qsort(counts->items, counts->count, sizeof(DatabaseCount), most_relations_first);
}

void relation_counts_read(RelationCounts *counts, const char *datadir)
{
    Arena arena = {0};
    Args places = {0};

    counts->count = 0;
    args_add(&places, path_join(&arena, datadir, "base"));
    datadir_list_tablespaces(datadir, datadir_major(datadir), &places);
    vec_each (place, &places)
        count_databases(counts, *place, &arena);
    relation_counts_sort(counts);
    args_free(&places);
    arena_free(&arena);
}

uint64_t relation_counts_locks(const RelationCounts *counts, size_t jobs)
{
    uint64_t locks = 0;

    for (size_t i = 0; i < MIN_OF(jobs, counts->count); i++)
        locks += counts->items[i].relations;
    return locks;
}

uint64_t relation_counts_all_locks(const char *datadir)
{
    RelationCounts counts = {0};

    relation_counts_read(&counts, datadir);

    uint64_t locks = relation_counts_locks(&counts, MOST_DUMPS_AT_ONCE);
    free(counts.items);
    return locks;
}

uint64_t relation_counts_bytes(const RelationCounts *counts, uint32_t oid)
{
    vec_each (database, counts)
        if (database->oid == oid)
            return database->bytes;
    return 0;
}
