#include "data/blocks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "plan/plan.h"

#define SCAN_SIZE ((size_t)1024 * 1024)
#define MOST_OBJECTS_PER_PIECE 1000
#define PIECES_PER_JOB 4

bool blocks_holds_objects(const ArchiveEntry *entry)
{
    return text_is(entry->desc, "BLOBS");
}

/* From 17 on a block depends on the list of its objects; before, one block holds them all. */
size_t blocks_count_objects(const Archive *archive, const ArchiveEntry *block)
{
    size_t count = plan_listed_objects(plan_subject(archive, block));

    if (count == 0)
        vec_each (entry, &archive->entries)
            count += text_is(entry->desc, "BLOB");
    return count;
}

void blocks_init(Blocks *blocks, Archive *archive, int fd, size_t jobs)
{
    VEC(ArchiveEntry) entries = {0};
    VEC(Extent) extents = {0};
    uint32_t next_id = ARCHIVE_FIRST_OWN_ID;

    *blocks = (Blocks){.archive = archive,
                       .fd = fd,
                       .current = ARCHIVE_NO_ENTRY,
                       .framing = framing_start(archive->int_size, archive->toc_size, false)};
    vec_each (entry, &archive->entries) {
        size_t count = entry->has_data && blocks_holds_objects(entry)
                           ? blocks_count_objects(archive, entry)
                           : 0;
        size_t each = MIN_OF(count / (jobs * PIECES_PER_JOB) + 1, MOST_OBJECTS_PER_PIECE);
        ArchiveEntry piece = *entry;

        for (size_t first = 0; first == 0 || first < count; first += each) {
            bool last = first + each >= count;

            vec_push(&entries, piece);
            vec_push(&extents, ((Extent){.objects = (uint32_t)each,
                                         .next_piece = last ? 0 : (uint32_t)entries.count}));

            piece.id = next_id++;
            if (archive->directory == NULL)
                piece.data_offset = 0;
        }
    }
    free(archive->entries.items);
    archive->entries.items = entries.items;
    archive->entries.count = entries.count;
    archive->entries.capacity = entries.capacity;
    archive_index(archive);
    blocks->extents = extents.items;
    vec_each (entry, &archive->entries)
        blocks->missing += entry->has_data;
}

void blocks_free(Blocks *blocks)
{
    free(blocks->extents);
    free(blocks->object_files.items);
}

static void extend(Blocks *blocks, uint64_t end, bool complete)
{
    Extent *extent = &blocks->extents[blocks->current];

    extent->end = end;
    extent->complete = complete;
    blocks->missing -= complete;
    if (blocks->grown != NULL)
        blocks->grown(blocks, blocks->current);
}

static void begin_extent(Blocks *blocks, uint32_t position, uint64_t start)
{
    Extent *extent = &blocks->extents[position];

    blocks->current = position;
    blocks->objects_seen = 0;
    extent->start = extent->end = extent->freed = start;
}

static bool begin_block(Blocks *blocks, Frame frame, Error *error)
{
    uint32_t position = archive_find(blocks->archive, frame.number);
    const ArchiveEntry *entry =
        position == ARCHIVE_NO_ENTRY ? NULL : &blocks->archive->entries.items[position];

    if (entry == NULL ||
        (entry->has_data && (blocks->extents[position].complete ||
                             blocks_holds_objects(entry) != blocks->framing.has_objects)))
        return error_set(error, "unexpected data block %" PRIu32 " at byte %" PRIu64, frame.number,
                         frame.offset);

    /* A piece of large objects begins at its first OID, and a table's extent at its header. */
    if (entry->has_data)
        begin_extent(blocks, position,
                     blocks->framing.has_objects ? blocks->framing.offset : frame.offset);
    return true;
}

static void next_piece(Blocks *blocks, uint64_t offset)
{
    extend(blocks, offset, true);
    begin_extent(blocks, blocks->extents[blocks->current].next_piece, offset);
}

static void end_block(Blocks *blocks, Frame frame)
{
    while (blocks->extents[blocks->current].next_piece != 0)
        next_piece(blocks, frame.offset);
    extend(blocks, blocks->framing.has_objects ? frame.offset : blocks->framing.offset, true);
    blocks->current = ARCHIVE_NO_ENTRY;
}

/* With "one_block", stops at the end of a block and sets it to false. */
static bool scan(Blocks *blocks, Span bytes, bool *one_block, Error *error)
{
    for (;;) {
        Frame frame = framing_next(&blocks->framing, &bytes);
        const Extent *extent =
            blocks->current == ARCHIVE_NO_ENTRY ? NULL : &blocks->extents[blocks->current];

        if (frame.type == FRAME_DAMAGED)
            return error_set(error, "%s at byte %" PRIu64, frame.complaint, frame.offset);
        if (frame.type == FRAME_BLOCK && !begin_block(blocks, frame, error))
            return false;
        if (frame.type == FRAME_OBJECT && extent != NULL) {
            if (blocks->objects_seen == extent->objects && extent->next_piece != 0)
                next_piece(blocks, frame.offset);
            blocks->objects_seen++;
        }
        if (frame.type == FRAME_BLOCK_END && extent != NULL)
            end_block(blocks, frame);
        if (frame.type == FRAME_BLOCK_END && *one_block) {
            *one_block = false;
            return true;
        }

        /* An integer that is cut may yet turn out to begin the next piece. */
        if (frame.type == FRAME_NEED_INPUT) {
            if (extent != NULL)
                extend(blocks, blocks->framing.offset - blocks->framing.partial_length, false);
            return true;
        }
    }
}

bool blocks_scan(Blocks *blocks, Span bytes, Error *error)
{
    return scan(blocks, bytes, &(bool){false}, error);
}

bool blocks_check_complete(const Blocks *blocks, Error *error)
{
    vec_each (entry, &blocks->archive->entries) {
        if (entry->has_data &&
            !blocks->extents[archive_position(blocks->archive, entry)].complete) {
            Buf object = {0};

            archive_describe(entry, &object);
            error_set(error,
                      "the archive is cut short: it ends at byte %" PRIu64 ", before the end of %s",
                      blocks->framing.offset, object.data);
            buf_free(&object);
            return false;
        }
    }
    return true;
}

static bool scan_file(Blocks *blocks, uint64_t offset, bool one_block, char *buffer, Error *error)
{
    bool unfinished = one_block;

    blocks->framing = framing_start(blocks->archive->int_size, offset, false);
    blocks->current = ARCHIVE_NO_ENTRY;
    while (blocks->missing > 0 && (unfinished || !one_block)) {
        ssize_t length = pread(blocks->fd, buffer, SCAN_SIZE, (off_t)blocks->framing.offset);

        if (length <= 0)
            return length == 0 || error_file(error, "read", "the archive");
        if (!scan(blocks, (Span){buffer, (size_t)length}, &unfinished, error))
            return false;
    }
    return true;
}

static int by_offset(const void *a, const void *b, void *context)
{
    const ArchiveEntry *entries = context;
    uint64_t left = entries[*(const uint32_t *)a].data_offset;
    uint64_t right = entries[*(const uint32_t *)b].data_offset;

    return (left > right) - (left < right);
}

/* Each block ends where the next begins.  Only those of large objects are read, to cut them. */
static bool use_offsets(Blocks *blocks, IndexVec *order, uint64_t size, char *buffer, Error *error)
{
    ArchiveEntry *entries = blocks->archive->entries.items;

    qsort_r(order->items, order->count, sizeof(uint32_t), by_offset, entries);
    for (size_t i = 0; i < order->count; i++) {
        const ArchiveEntry *entry = &entries[order->items[i]];
        uint64_t end = i + 1 < order->count ? entries[order->items[i + 1]].data_offset : size;

        if (!entry->has_data || end > size || entry->data_offset >= size ||
            blocks->extents[order->items[i]].complete)
            continue;
        if (!blocks_holds_objects(entry)) {
            begin_extent(blocks, order->items[i], entry->data_offset);
            extend(blocks, end, true);
        } else if (!scan_file(blocks, entry->data_offset, true, buffer, error)) {
            return false;
        }
    }
    blocks->framing.offset = size;
    return true;
}

bool blocks_find_in_file(Blocks *blocks, Error *error)
{
    const Archive *archive = blocks->archive;
    char *buffer = mem_alloc(SCAN_SIZE, 1);
    IndexVec located = {0};
    struct stat status;

    vec_each (entry, &archive->entries)
        if (entry->data_offset != 0)
            vec_push(&located, archive_position(archive, entry));

    bool ok = fstat(blocks->fd, &status) == 0 || error_file(error, "examine", "the archive");
    ok = ok &&
         (located.count > 0 ? use_offsets(blocks, &located, (uint64_t)status.st_size, buffer, error)
                            : scan_file(blocks, archive->toc_size, false, buffer, error));
    free(located.items);
    free(buffer);
    return ok && blocks_check_complete(blocks, error);
}
