#include "base/page.h"

#include <string.h>

PageHeader page_header(const char *page)
{
    PageHeader header;

    memcpy(&header, page, sizeof(header));
    return header;
}

size_t page_line_count(const char *page, size_t page_size)
{
    size_t lower = MIN_OF(page_header(page).lower, page_size);

    return lower < sizeof(PageHeader) ? 0 : (lower - sizeof(PageHeader)) / sizeof(LinePointer);
}

LinePointer page_line(const char *page, size_t index)
{
    LinePointer line;

    memcpy(&line, page + sizeof(PageHeader) + index * sizeof(line), sizeof(line));
    return line;
}
