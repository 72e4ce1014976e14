#include "data/directory.h"

#include "archive/member.h"

#define SPACES " \t\n\v\f\r"
#define READ_BYTES ((size_t)64 * 1024)

/* pg_restore's limit, which keeps a file without line ends out of memory. */
#define LONGEST_LINE 1024

typedef struct ObjectList {
    Blocks *blocks;
    Member member;
    size_t lines;
    Error error; /* the first */
} ObjectList;

static Span next_word(Span *rest)
{
    span_skip(rest, SPACES);
    return span_cut_before(rest, SPACES);
}

static void add_line(ObjectList *list, Span line)
{
    Span number = next_word(&line);
    Span name = next_word(&line);
    uint64_t oid;

    list->lines++;
    if (span_to_uint(number, UINT32_MAX, &oid) && oid != 0 && name.length > 0)
        vec_push(&list->blocks->object_files,
                 ((ObjectFile){(uint32_t)oid, arena_strndup(&list->blocks->archive->strings,
                                                            name.start, name.length)}));
    else if (number.length > 0 && !error_is_set(&list->error))
        error_set(&list->error, "line %zu of file \"%s\" is not an OID and a file name",
                  list->lines, list->member.path.data);
}

static void read_list(ObjectList *list, const char *name)
{
    Member *member = &list->member;
    bool ok = member_open(member, list->blocks->archive->directory, name, &list->error);
    Buf text = {0};

    while (ok && member->is_open) {
        ok = member_read(member, &text, READ_BYTES, &list->error);
        if (ok && !member->is_open)
            buf_add_char(&text, '\n');

        size_t whole = text.length - span_after_last(buf_span(&text), "\n").length;
        Span rest = {buf_text(&text), whole};
        Span line;
        while (rest.length > 0 && span_split(&rest, '\n', &line))
            add_line(list, line);
        buf_drop_front(&text, whole);
        if (text.length > LONGEST_LINE)
            ok = error_set(&list->error, "line %zu of file \"%s\" is too long", list->lines + 1,
                           member->path.data);
    }
    buf_free(&text);
}

/* Returns the position of the block's last piece. */
static uint32_t find_objects(Blocks *blocks, uint32_t position, Losses *losses)
{
    const ArchiveEntry *entry = &blocks->archive->entries.items[position];
    size_t expected = blocks_count_objects(blocks->archive, entry);
    size_t first = blocks->object_files.count;
    ObjectList list = {.blocks = blocks};

    read_list(&list, entry->data_file);

    /* Nothing else shows that a list is cut at the end of a line. */
    size_t listed = blocks->object_files.count - first;
    if (listed < expected && !error_is_set(&list.error))
        error_set(&list.error, "file \"%s\" lists only %zu of %zu large objects",
                  list.member.path.data, listed, expected);
    if (error_is_set(&list.error))
        vec_push(losses, list.error);
    member_free(&list.member);

    for (;; position = blocks->extents[position].next_piece) {
        Extent *extent = &blocks->extents[position];
        size_t left = blocks->object_files.count - first;

        extent->first_file = (uint32_t)first;
        extent->objects = (uint32_t)(extent->next_piece ? MIN_OF(extent->objects, left) : left);
        extent->complete = true;
        first += extent->objects;
        if (extent->next_piece == 0)
            return position;
    }
}

void directory_find_data(Blocks *blocks, Losses *losses)
{
    const Archive *archive = blocks->archive;

    for (uint32_t position = 0; position < archive->entries.count; position++) {
        const ArchiveEntry *entry = &archive->entries.items[position];

        if (entry->has_data && blocks_holds_objects(entry))
            position = find_objects(blocks, position, losses);
        else if (entry->has_data)
            blocks->extents[position] = (Extent){
                .end = member_size(archive->directory, entry->data_file), .complete = true};
    }
    blocks->missing = 0;
}
