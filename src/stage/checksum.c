#include "stage/checksum.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/path.h"
#include "base/tree.h"

#define READ_SIZE ((size_t)256 * 1024)

typedef struct Listing {
    VEC(TreeEntry) entries;
    size_t deepest;
    Arena paths;
} Listing;

uint32_t checksum_add(uint32_t checksum, Span bytes)
{
    return (uint32_t)crc32_z(checksum, (const unsigned char *)bytes.start, bytes.length);
}

static bool list_entry(void *context, const TreeEntry *entry)
{
    Listing *listing = context;

    vec_push(&listing->entries, *entry);
    listing->entries.items[listing->entries.count - 1].path =
        arena_strdup(&listing->paths, entry->path);
    listing->deepest = MAX_OF(listing->deepest, entry->depth);
    return true;
}

static bool add_contents(const char *path, char *buffer, uint32_t *checksum)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t length = -1;

    while (fd >= 0 && (length = read(fd, buffer, READ_SIZE)) > 0)
        *checksum = checksum_add(*checksum, (Span){buffer, (size_t)length});
    if (fd >= 0)
        close(fd);
    return length == 0;
}

/* Level by level, which is the order that stored checksums have. */
bool checksum_of_path(const char *path, uint32_t *checksum)
{
    char *buffer = mem_alloc(READ_SIZE, 1);
    Listing listing = {0};
    const char *root = path_resolve(&listing.paths, path);
    bool ok = root != NULL && tree_walk(root, list_entry, &listing);

    *checksum = 0;
    for (size_t depth = 0; ok && depth <= listing.deepest; depth++) {
        vec_each (entry, &listing.entries) {
            if (entry->depth != depth)
                continue;
            *checksum = checksum_add(*checksum, span_of(entry->path + strlen(root)));
            ok = ok && (entry->is_directory || add_contents(entry->path, buffer, checksum));
        }
    }
    free(listing.entries.items);
    arena_free(&listing.paths);
    free(buffer);
    return ok;
}
