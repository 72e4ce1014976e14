/* A census as a file: each structure as it lies in memory, and each array after its count. */
#include "proof/census.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"

#define PUT(out, vector) put_array(out, (vector)->items, (vector)->count, sizeof(*(vector)->items))

#define GET(rest, vector)                                                                          \
    (((vector)->items = get_array(rest, &(vector)->count, sizeof(*(vector)->items))) != NULL &&    \
     ((vector)->capacity = (vector)->count, true))

static void put_array(Buf *out, const void *items, size_t count, size_t size)
{
    buf_add(out, &count, sizeof(count));
    if (count > 0)
        buf_add(out, items, count * size);
}

bool census_save(const Census *census, const char *path, Error *error)
{
    Buf bytes = {0};

    buf_add(&bytes, &census->head, sizeof(census->head));
    vec_each (database, &census->databases) {
        buf_add(&bytes, &database->head, sizeof(database->head));
        PUT(&bytes, &database->catalogs);
        PUT(&bytes, &database->relations);
        PUT(&bytes, &database->rows);
        PUT(&bytes, &database->large_objects);
    }

    bool ok = file_replace(path, buf_span(&bytes), 0600, error);
    buf_free(&bytes);
    return ok;
}

static bool get(Span *rest, void *target, size_t size)
{
    if (rest->length < size)
        return false;
    memcpy(target, rest->start, size);
    *rest = (Span){rest->start + size, rest->length - size};
    return true;
}

static void *get_array(Span *rest, size_t *count, size_t size)
{
    size_t stored;

    if (!get(rest, &stored, sizeof(stored)) || stored > rest->length / size)
        return NULL;

    void *items = mem_alloc(stored, size);
    *count = stored;
    (void)get(rest, items, stored * size);
    return items;
}

bool census_load(Census *census, const char *path, Error *error)
{
    Buf bytes = {0};

    if (!file_read(path, &bytes))
        return error_file(error, "read file", path);

    Span rest = buf_span(&bytes);
    bool ok = get(&rest, &census->head, sizeof(census->head));
    while (ok && rest.length > 0) {
        CensusDatabase database = {0};

        ok = get(&rest, &database.head, sizeof(database.head)) && GET(&rest, &database.catalogs) &&
             GET(&rest, &database.relations) && GET(&rest, &database.rows) &&
             GET(&rest, &database.large_objects);

        /* The stamps were those of another cluster's files. */
        vec_each (catalog, &database.catalogs)
            catalog->stamp = 0;
        vec_push(&census->databases, database);
    }
    buf_free(&bytes);
    return (ok && census->databases.count > 0) || error_set(error, "\"%s\" is damaged", path);
}

void census_free(Census *census)
{
    vec_each (database, &census->databases) {
        free(database->catalogs.items);
        free(database->relations.items);
        free(database->rows.items);
        free(database->large_objects.items);
    }
    free(census->databases.items);
    *census = (Census){0};
}
