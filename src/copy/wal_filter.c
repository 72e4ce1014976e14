#include "copy/wal_filter.h"

#include <string.h>

#include "base/signals.h"

/* The server's resource managers that matter here. */
enum {
    MANAGER_XLOG = 0,
    MANAGER_TRANSACTION = 1,
    MANAGER_STORAGE = 2,
    MANAGER_CLOG = 3,
    MANAGER_MULTIXACT = 6,
    MANAGER_RELATION_MAP = 7,
    MANAGER_HEAP2 = 9,
    MANAGER_HEAP = 10,
    MANAGER_BTREE = 11,
    MANAGER_SEQUENCE = 15,
    MANAGER_COMMIT_TIME = 18,
    MANAGER_ORIGIN = 19,
};

/* In the upper bits of a record's "info". */
#define KIND_BITS 0xF0
#define XLOG_NOOP 0x20
#define XLOG_SWITCH 0x40
#define TRANSACTION_KIND_BITS 0x70
#define TRANSACTION_PREPARE 0x10
#define STORAGE_CREATE 0x10
#define STORAGE_TRUNCATE 0x20

/* After its header, a record has parts that each begin with one of these, or a block's number. */
#define LAST_BLOCK_ID 32
#define PART_TOP_LEVEL_XID 252
#define PART_ORIGIN 253
#define PART_LONG_DATA 254
#define PART_SHORT_DATA 255

#define BLOCK_HAS_IMAGE 0x10
#define IMAGE_HAS_HOLE 0x01

#define CASTAGNOLI 0x82F63B78

#define RECORDS_PER_SIGNAL_CHECK 65536

typedef struct RecordHeader {
    uint32_t length;
    uint32_t xid;
    uint64_t previous;
    uint8_t info;
    uint8_t manager;
    uint16_t padding;
    uint32_t checksum; /* of the body, and then of the fields above */
} RecordHeader;

/* The body's start is long enough for whatever decides the record's fate. */
typedef struct WalRecord {
    RecordHeader header;
    uint8_t body[40];
} WalRecord;

typedef struct Filter {
    WalStream *stream;
    Layout *layout;
    bool minimal;
    uint8_t compression_bits; /* of a page image */
    uint32_t checksums[256];
    Error *error;
} Filter;

static uint32_t number_at(const uint8_t *bytes)
{
    uint32_t number;

    memcpy(&number, bytes, sizeof(number));
    return number;
}

static FileNumber file_at(const uint8_t *bytes)
{
    return (FileNumber){number_at(bytes), number_at(bytes + 4), number_at(bytes + 8)};
}

/* Of a record that names no block. */
static const uint8_t *data_of(const WalRecord *record)
{
    const uint8_t *part = record->body;

    part += *part == PART_ORIGIN ? 3 : 0;
    part += *part == PART_TOP_LEVEL_XID ? 5 : 0;
    return part + (*part == PART_LONG_DATA ? 5 : 2);
}

/* All the blocks of a record belong to one relation, so the first one decides. */
static bool keeps_block(Filter *filter, const WalRecord *record)
{
    const uint8_t *part = record->body + 4;
    uint8_t manager = record->header.manager;

    if (record->body[1] & BLOCK_HAS_IMAGE)
        part += (part[4] & IMAGE_HAS_HOLE) && (part[4] & filter->compression_bits) ? 7 : 5;

    Contents contents = layout_contents(filter->layout, file_at(part));
    if (contents == CONTENTS_FIRST_PAGE)
        return number_at(part + sizeof(FileNumber)) == 0 &&
               (manager == MANAGER_XLOG || manager == MANAGER_SEQUENCE);
    return contents == CONTENTS_ALL &&
           (manager == MANAGER_XLOG || manager == MANAGER_HEAP || manager == MANAGER_HEAP2 ||
            manager == MANAGER_BTREE || manager == MANAGER_SEQUENCE);
}

static bool keeps_storage(Filter *filter, const WalRecord *record)
{
    uint8_t kind = record->header.info & KIND_BITS;
    FileNumber file = file_at(data_of(record) + (kind == STORAGE_TRUNCATE ? 4 : 0));
    Contents contents = layout_contents(filter->layout, file);

    if (kind == STORAGE_CREATE && contents == CONTENTS_NONE &&
        (file.database == 0 || layout_has_database(filter->layout, file.database, 0)))
        return layout_add_relation(filter->layout, file,
                                   filter->minimal ? CONTENTS_FIRST_PAGE : CONTENTS_ALL,
                                   filter->error);
    return (kind == STORAGE_CREATE && contents != CONTENTS_NONE) ||
           (kind == STORAGE_TRUNCATE && contents == CONTENTS_ALL);
}

static bool keeps(Filter *filter, const WalRecord *record)
{
    if (record->header.length > sizeof(record->header) && record->body[0] <= LAST_BLOCK_ID)
        return keeps_block(filter, record);
    switch (record->header.manager) {
    case MANAGER_XLOG:
    case MANAGER_CLOG:
    case MANAGER_MULTIXACT:
    case MANAGER_COMMIT_TIME:
    case MANAGER_ORIGIN:
        return true;
    case MANAGER_TRANSACTION:
        /* A prepared transaction would hold its locks in the copy. */
        return (record->header.info & TRANSACTION_KIND_BITS) != TRANSACTION_PREPARE;
    case MANAGER_STORAGE:
        return keeps_storage(filter, record);
    case MANAGER_RELATION_MAP:
        return number_at(data_of(record)) == 0 ||
               layout_has_database(filter->layout, number_at(data_of(record)),
                                   number_at(data_of(record) + 4));
    default:
        return false;
    }
}

/* CRC-32C, which zlib does not have.  NULL stands for zeroes. */
static uint32_t add_to_checksum(const Filter *filter, uint32_t sum, const uint8_t *bytes,
                                size_t length)
{
    for (size_t i = 0; i < length; i++)
        sum = filter->checksums[(sum ^ (bytes ? bytes[i] : 0)) & 0xFF] ^ (sum >> 8);
    return sum;
}

static void prepare_checksums(Filter *filter)
{
    for (uint32_t byte = 0; byte < lengthof(filter->checksums); byte++) {
        uint32_t sum = byte;

        for (int bit = 0; bit < 8; bit++)
            sum = sum & 1 ? (sum >> 1) ^ CASTAGNOLI : sum >> 1;
        filter->checksums[byte] = sum;
    }
}

/* The XID stays, because recovery learns from each record which XIDs have been used. */
static bool erase(Filter *filter, uint64_t position, WalRecord *record)
{
    RecordHeader *header = &record->header;
    uint32_t length = header->length - (uint32_t)sizeof(*header);
    uint32_t prefix = length == 0 ? 0 : length - 2 <= UINT8_MAX ? 2 : 5;
    uint32_t zeroes = length - prefix;

    header->manager = MANAGER_XLOG;
    header->info = XLOG_NOOP;
    record->body[0] = prefix == 2 ? PART_SHORT_DATA : PART_LONG_DATA;
    if (prefix == 2)
        record->body[1] = (uint8_t)zeroes;
    else
        memcpy(record->body + 1, &zeroes, sizeof(zeroes));

    uint32_t sum = add_to_checksum(filter, UINT32_MAX, record->body, prefix);
    sum = add_to_checksum(filter, sum, NULL, zeroes);
    header->checksum =
        ~add_to_checksum(filter, sum, (const uint8_t *)header, offsetof(RecordHeader, checksum));
    return wal_stream_write(filter->stream, position, record, sizeof(*header) + prefix,
                            filter->error) &&
           wal_stream_write(filter->stream,
                            wal_stream_advance(filter->stream, position, sizeof(*header) + prefix),
                            NULL, zeroes, filter->error);
}

/* Sets "end" to the end of the record at that position, unless that lies beyond the limit. */
static bool take_record(Filter *filter, uint64_t position, uint64_t limit, uint64_t *end)
{
    WalStream *stream = filter->stream;
    WalRecord record = {0};
    RecordHeader *header = &record.header;

    /* The length always lies on the record's first page. */
    if (!wal_stream_read(stream, position, header, sizeof(header->length), filter->error))
        return false;
    if (header->length < sizeof(*header))
        return error_set(filter->error, "the copied WAL has a record of an invalid length");

    uint64_t after = wal_stream_advance(stream, position, header->length);
    if (after > limit)
        return true;
    if (!wal_stream_read(stream, position, &record, MIN_OF(header->length, sizeof(record)),
                         filter->error))
        return false;
    *end = after;
    if (header->manager == MANAGER_XLOG && (header->info & KIND_BITS) == XLOG_SWITCH)
        *end += (stream->segment_bytes - after % stream->segment_bytes) % stream->segment_bytes;
    return keeps(filter, &record) ||
           (!error_is_set(filter->error) && erase(filter, position, &record));
}

bool wal_filter_run(WalStream *stream, WalRange *range, Layout *layout, Error *error)
{
    Filter filter = {.stream = stream,
                     .layout = layout,
                     .minimal = range->minimal,
                     .compression_bits =
                         major_has(layout->major, FEATURE_WAL_COMPRESSION_METHODS) ? 0x1C : 0x02,
                     .error = error};
    uint64_t end = range->start;
    bool ok = true;

    prepare_checksums(&filter);
    for (uint64_t count = 0, before = 0; ok && end != before; count++) {
        uint64_t position = wal_stream_next_record(stream, end);

        before = end;
        ok = (count % RECORDS_PER_SIGNAL_CHECK != 0 || signals_check(error)) &&
             (position >= range->end || take_record(&filter, position, range->end, &end));
    }
    range->end = end;
    return ok && wal_stream_finish(stream, end, error);
}
