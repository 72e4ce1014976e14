#include "engine/catalog_data.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct CatalogData {
    Blocks blocks;
    Feeds feeds;
};

bool catalog_data_open(CatalogData **data, Archive *archive, const char *path, uv_loop_t *loop,
                       Pool *pool, Error *error)
{
    *data = NULL;
    if (archive_first(archive, "TABLE DATA") == NULL)
        return true;

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_file(error, "open file", path);
    *data = mem_alloc(1, sizeof(**data));
    (*data)->feeds = (Feeds){.loop = loop, .pool = pool, .blocks = &(*data)->blocks};
    blocks_init(&(*data)->blocks, archive, fd, 1);
    return blocks_find_in_file(&(*data)->blocks, error);
}

void catalog_data_load(CatalogData *data, Job *job, const ArchiveEntry *entry)
{
    uint32_t position = archive_position(data->blocks.archive, entry);

    buf_add_text(&job->sql, entry->copy);
    feed_attach(&data->feeds, job, &(IndexVec){.items = &position, .count = 1}, (Freezes){0}, 0);
}

void catalog_data_close(CatalogData *data)
{
    if (data == NULL)
        return;
    close(data->blocks.fd);
    blocks_free(&data->blocks);
    free(data);
}
