#include "stage/pages.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/page.h"

static bool is_frozen(const char *page, size_t page_size)
{
    for (size_t i = 0; i < page_line_count(page, page_size); i++) {
        LinePointer line = page_line(page, i);

        if (line.state == LINE_DEAD)
            return false;
        if (line.state != LINE_NORMAL)
            continue;
        if ((size_t)line.offset + ROW_HEADER_BYTES > page_size)
            return false;

        RowHeader row = page_row_header(page + line.offset);
        if (row.xmax != 0 || ((row.infomask & ROW_XMIN_FROZEN) != ROW_XMIN_FROZEN &&
                              (row.xmin == 0 || row.xmin >= FIRST_NORMAL_XID)))
            return false;
    }
    return true;
}

bool pages_detach(const char *path, size_t page_size, bool is_main_fork, Error *error)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);
    char *page = mem_alloc(page_size, 1);
    bool ok = fd >= 0 || error_file(error, "open file", path);

    for (off_t offset = 0; ok; offset += (off_t)page_size) {
        ssize_t length = pread(fd, page, page_size, offset);
        PageHeader header = page_header(page);

        if (length == 0)
            break;
        if (length != (ssize_t)page_size) {
            ok = error_file(error, "read a whole page of file", path);
        } else if (header.upper == 0) {
            /* A page that was never used must stay all zeroes. */
        } else if (is_main_fork && header.special == page_size && !is_frozen(page, page_size)) {
            ok = error_set(error, "a row in block %lld of \"%s\" could not be frozen",
                           (long long)offset / (long long)page_size, path);
        } else {
            /* 1 rather than 0, which GiST takes for a page that it has not read yet. */
            header.lsn_high = 0;
            header.lsn_low = 1;
            header.prune_xid = 0;
            ok = pwrite(fd, &header, sizeof(header), offset) == sizeof(header) ||
                 error_file(error, "write file", path);
        }
    }
    if (fd >= 0)
        close(fd);
    free(page);
    return ok;
}
