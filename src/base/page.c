#include "base/page.h"

#include <string.h>

PageHeader page_header(const char *page)
{
    PageHeader header;

    memcpy(&header, page, sizeof(header));
    return header;
}

RowHeader page_row_header(const char *row)
{
    RowHeader header = {0};

    memcpy(&header, row, ROW_HEADER_BYTES);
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

static size_t aligned(size_t size)
{
    size_t alignment = _Alignof(struct { double member; });

    return (size + alignment - 1) / alignment * alignment;
}

/* The row lies just before the special space, which holds four bytes. */
size_t page_sequence_offset(size_t row_length)
{
    size_t tuple_header = 24;

    return aligned(4) + aligned(tuple_header + row_length) - tuple_header;
}
