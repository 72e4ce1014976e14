#include "data/unpack.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PARCEL_BYTES ((size_t)1024 * 1024)
#define PARCEL_PORTIONS 2000
#define WINDOW_BYTES ((size_t)256 * 1024)
#define STEP_BYTES ((size_t)128 * 1024)

void unpacker_init(Unpacker *unpacker, const Blocks *blocks)
{
    *unpacker = (Unpacker){.fd = blocks->fd,
                           .int_size = blocks->archive->int_size,
                           .decompressor = decompressor_create(blocks->archive->compression),
                           .compressed = span_of(""),
                           .directory = blocks->archive->directory,
                           .compression = blocks->archive->compression,
                           .object_files = blocks->object_files.items};
}

void unpacker_add(Unpacker *unpacker, const Blocks *blocks, uint32_t position)
{
    const ArchiveEntry *entry = &blocks->archive->entries.items[position];

    vec_push(&unpacker->items, ((UnpackItem){position, entry->id, blocks_holds_objects(entry),
                                             unpacker->directory ? entry->data_file : NULL,
                                             blocks->extents[position]}));
}

void unpacker_free(Unpacker *unpacker)
{
    free(unpacker->items.items);
    decompressor_free(unpacker->decompressor);
    member_free(&unpacker->member);
    buf_free(&unpacker->window);
    error_clear(&unpacker->error);
}

void parcel_free(Parcel *parcel)
{
    buf_free(&parcel->bytes);
    free(parcel->portions.items);
    vec_each (loss, &parcel->losses)
        error_clear(loss);
    free(parcel->losses.items);
    free(parcel->empty_objects.items);
}

bool unpacker_can_go_on(const Unpacker *unpacker)
{
    if (unpacker->done == unpacker->items.count || error_is_set(&unpacker->error))
        return false;

    const Extent *extent = &unpacker->items.items[unpacker->done].extent;
    return !unpacker->begun || extent->complete || unpacker->framing.offset < extent->end ||
           unpacker->compressed.length > 0 || unpacker->output_pending;
}

static void complain(Unpacker *unpacker, const char *complaint)
{
    if (complaint != NULL)
        error_set(&unpacker->error, "the archive is damaged before byte %" PRIu64 ": %s",
                  unpacker->framing.offset, complaint);
}

/* The portion that the current stream's bytes go into. */
static Portion *open_portion(const Unpacker *unpacker, Parcel *parcel)
{
    const Portion *last =
        parcel->portions.count ? &parcel->portions.items[parcel->portions.count - 1] : NULL;

    if (last == NULL || last->ends_entry || last->oid != unpacker->oid ||
        last->position + last->length != unpacker->position)
        vec_push(&parcel->portions,
                 ((Portion){parcel->bytes.length, 0, unpacker->oid, unpacker->position, false}));
    return &parcel->portions.items[parcel->portions.count - 1];
}

static void decompress(Unpacker *unpacker, Parcel *parcel)
{
    Portion *portion = open_portion(unpacker, parcel);
    size_t before = parcel->bytes.length;

    complain(unpacker, decompressor_run(unpacker->decompressor, &unpacker->compressed,
                                        &parcel->bytes, STEP_BYTES));

    size_t made = parcel->bytes.length - before;
    portion->length += made;
    unpacker->position += made;
    unpacker->output_pending = made == STEP_BYTES;
}

static void end_item(Unpacker *unpacker, Parcel *parcel)
{
    if (error_is_set(&unpacker->error))
        return;
    open_portion(unpacker, parcel)->ends_entry = true;
    unpacker->done++;
    unpacker->begun = false;
}

/*
 * The unread bytes of the extent that the window holds.  It reads ahead, so that neighbouring
 * small blocks cost one read, but in a spool only as far as the batch's own data, which stays.
 */
static Span unread(Unpacker *unpacker, const Extent *extent)
{
    uint64_t offset = unpacker->framing.offset;
    Buf *window = &unpacker->window;

    if (offset < unpacker->window_start || offset >= unpacker->window_start + window->length) {
        uint64_t horizon = extent->end;

        for (size_t i = unpacker->done + 1; i < unpacker->items.count; i++)
            if (unpacker->items.items[i].extent.start == horizon)
                horizon = unpacker->items.items[i].extent.end;
        buf_truncate(window, 0);

        ssize_t length = pread(unpacker->fd, buf_reserve(window, WINDOW_BYTES),
                               (size_t)MIN_OF(WINDOW_BYTES, horizon - offset), (off_t)offset);
        if (length <= 0)
            error_set(&unpacker->error, "could not read the archive at byte %" PRIu64 ": %s",
                      offset, length < 0 ? strerror(errno) : "it ends there");
        window->length = length < 0 ? 0 : (size_t)length;
        unpacker->window_start = offset;
    }

    size_t skipped = (size_t)(offset - unpacker->window_start);
    return (Span){window->data + skipped,
                  (size_t)MIN_OF(window->length - skipped, extent->end - offset)};
}

static void take_frame(Unpacker *unpacker, const UnpackItem *item, Parcel *parcel)
{
    Span input = unread(unpacker, &item->extent);
    Frame frame = framing_next(&unpacker->framing, &input);

    switch (frame.type) {
    case FRAME_BLOCK:
        if (frame.number != item->id || unpacker->framing.has_objects)
            complain(unpacker, "another entry's data is where this one's should be");
        break;
    case FRAME_OBJECT:
        unpacker->oid = frame.number;
        unpacker->position = 0;
        break;
    case FRAME_BYTES:
        unpacker->compressed = frame.bytes;
        break;
    case FRAME_STREAM_END:
    case FRAME_BLOCK_END:
        complain(unpacker, decompressor_end_stream(unpacker->decompressor));
        if (frame.type == FRAME_BLOCK_END)
            end_item(unpacker, parcel);
        break;
    default:
        complain(unpacker, frame.complaint);
    }
}

static bool open_file(Unpacker *unpacker, const UnpackItem *item, Parcel *parcel, Error *error)
{
    Member *member = &unpacker->member;
    const ObjectFile *object =
        item->holds_objects
            ? &unpacker->object_files[item->extent.first_file + unpacker->files_begun]
            : NULL;

    unpacker->files_begun++;
    unpacker->oid = object ? object->oid : 0;
    unpacker->position = 0;
    if (!member_open(member, unpacker->directory, object ? object->name : item->file, error))
        return false;

    /* Only pg_dump writes a compressed file without a frame, and only for an empty large object. */
    if (member->frameless && (object == NULL || member->method != unpacker->compression))
        return error_set(error, "could not read file \"%s\": it is empty", member->path.data);
    if (member->frameless)
        vec_push(&parcel->empty_objects, unpacker->oid);

    /* COPY would refuse a table's nonsense, but a large object takes any bytes. */
    return object == NULL || !member->misnamed ||
           error_set(error, "could not read file \"%s\": it is not in gzip format",
                     member->path.data);
}

/* One large object must not cost the others of its piece, unless a part of it has been sent. */
static void give_up_file(Unpacker *unpacker, const UnpackItem *item, Parcel *parcel, Error *error)
{
    Portion *portion = open_portion(unpacker, parcel);

    member_free(&unpacker->member);
    if (!item->holds_objects || portion->position > 0) {
        unpacker->error = *error;
        return;
    }

    char *prefix = mem_format("large object %" PRIu32 " was not loaded: ", unpacker->oid);
    portion->length = 0;
    buf_truncate(&parcel->bytes, portion->start);
    error_prefix(error, prefix);
    vec_push(&parcel->losses, *error);
    free(prefix);
}

/* So a large object that does not end in the parcel where it begins is read through first. */
static void try_unfinished_object(Unpacker *unpacker, Parcel *parcel)
{
    const UnpackItem *item = &unpacker->items.items[unpacker->done];
    Error error = {0};

    if (item->holds_objects && open_portion(unpacker, parcel)->position == 0 &&
        !member_check(
            unpacker->directory,
            unpacker->object_files[item->extent.first_file + unpacker->files_begun - 1].name,
            &error))
        give_up_file(unpacker, item, parcel, &error);
}

static void take_from_directory(Unpacker *unpacker, const UnpackItem *item, Parcel *parcel)
{
    Member *member = &unpacker->member;
    Error error = {0};

    if (member->is_open) {
        Portion *portion = open_portion(unpacker, parcel);
        size_t before = parcel->bytes.length;

        (void)!member_read(member, &parcel->bytes, STEP_BYTES, &error);
        portion->length += parcel->bytes.length - before;
        unpacker->position += parcel->bytes.length - before;
    } else if (unpacker->files_begun < (item->holds_objects ? item->extent.objects : 1)) {
        (void)!open_file(unpacker, item, parcel, &error);
    } else {
        unpacker->files_begun = 0;
        end_item(unpacker, parcel);
    }
    if (error_is_set(&error))
        give_up_file(unpacker, item, parcel, &error);
}

void unpacker_fill(Unpacker *unpacker, Parcel *parcel)
{
    buf_truncate(&parcel->bytes, 0);
    parcel->portions.count = 0;
    parcel->empty_objects.count = 0;
    while (unpacker_can_go_on(unpacker) && parcel->bytes.length < PARCEL_BYTES &&
           parcel->portions.count < PARCEL_PORTIONS) {
        const UnpackItem *item = &unpacker->items.items[unpacker->done];

        if (unpacker->directory != NULL) {
            take_from_directory(unpacker, item, parcel);
        } else if (!unpacker->begun) {
            unpacker->framing =
                framing_start(unpacker->int_size, item->extent.start, item->holds_objects);
            unpacker->oid = 0;
            unpacker->begun = true;
        } else if (unpacker->compressed.length > 0 || unpacker->output_pending) {
            decompress(unpacker, parcel);
        } else if (unpacker->framing.offset < item->extent.end) {
            take_frame(unpacker, item, parcel);
        } else if (unpacker->framing.state == EXPECT_OID && unpacker->framing.partial_length == 0) {
            end_item(unpacker, parcel);
        } else {
            complain(unpacker, "the data block has no end");
        }
    }
    if (unpacker->member.is_open)
        try_unfinished_object(unpacker, parcel);
}
