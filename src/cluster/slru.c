#include "cluster/slru.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/mem.h"

const char *slru_page(Slru *slru, uint64_t number)
{
    size_t slot = number % SLRU_CACHED_PAGES;

    if (slru->pages == NULL)
        slru->pages = mem_alloc(SLRU_CACHED_PAGES, slru->page_size);

    char *page = slru->pages + slot * slru->page_size;
    if (slru->numbers[slot] == number + 1)
        return page;

    char *path = mem_format("%s/%04" PRIX64, slru->directory, number / SLRU_PAGES_PER_SEGMENT);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    off_t offset = (off_t)(number % SLRU_PAGES_PER_SEGMENT * slru->page_size);
    bool ok = fd >= 0 && pread(fd, page, slru->page_size, offset) == (ssize_t)slru->page_size;

    if (fd >= 0)
        close(fd);
    free(path);
    slru->numbers[slot] = ok ? number + 1 : 0;
    return ok ? page : NULL;
}

void slru_free(Slru *slru)
{
    free(slru->pages);
    *slru = (Slru){.directory = slru->directory, .page_size = slru->page_size};
}
