/* The header of a PostgreSQL page, whose layout has not changed since 8.3. */
#ifndef BASE_PAGE_H
#define BASE_PAGE_H

#include "base/mem.h"

#define PAGE_LARGEST 32768

typedef struct PageHeader {
    uint32_t lsn_high;
    uint32_t lsn_low;
    uint16_t checksum;
    uint16_t flags;
    uint16_t lower;
    uint16_t upper; /* 0 in a page that was never used */
    uint16_t special;
    uint16_t size_and_version;
    uint32_t prune_xid;
} PageHeader;

enum {
    LINE_NORMAL = 1,
    LINE_DEAD = 3,
};

typedef struct LinePointer {
    unsigned offset : 15;
    unsigned state : 2;
    unsigned length : 15;
} LinePointer;

/* The header of a table's row, which is followed by its bitmap of NULLs. */
typedef struct RowHeader {
    uint32_t xmin;
    uint32_t xmax;
    uint32_t command;
    uint16_t tid[3];
    uint16_t infomask2;
    uint16_t infomask;
    uint8_t columns_offset;
} RowHeader;

#define ROW_HEADER_BYTES 23
#define FIRST_NORMAL_XID 3

/* Of "infomask", and the last of "infomask2". */
enum {
    ROW_HAS_NULL = 0x0001,
    ROW_HAS_OID = 0x0008,
    ROW_XMAX_LOCK_ONLY = 0x0080,
    ROW_XMIN_COMMITTED = 0x0100,
    ROW_XMIN_INVALID = 0x0200,
    ROW_XMIN_FROZEN = ROW_XMIN_COMMITTED | ROW_XMIN_INVALID,
    ROW_XMAX_COMMITTED = 0x0400,
    ROW_XMAX_INVALID = 0x0800,
    ROW_XMAX_IS_MULTI = 0x1000,
    ROW_COLUMNS = 0x07FF,
};

RowHeader page_row_header(const char *row);

PageHeader page_header(const char *page);

/* Never more than fit into the page, whatever the header says. */
size_t page_line_count(const char *page, size_t page_size);
LinePointer page_line(const char *page, size_t index);

/* How far before the end of a sequence's page its only row begins, given the row's length. */
size_t page_sequence_offset(size_t row_length);

/* From 10 on: the value, a count for the WAL, and is_called. */
#define PAGE_SEQUENCE_ROW 17

#endif
