#include "switch/multixact.h"

#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "base/path.h"
#include "cluster/slru.h"

/* Members lie in groups: four bytes for their kinds, and then their four XIDs. */
#define GROUP_MEMBERS 4
#define GROUP_BYTES 20

/* The kinds below this one only lock. */
#define FIRST_UPDATING_KIND 4

typedef struct Member {
    uint32_t xid;
    unsigned char kind;
} Member;

typedef struct MemberPlace {
    uint64_t page;
    size_t kind;
    size_t xid;
} MemberPlace;

/* The pages of one directory are written in their order, a segment at a time. */
typedef struct Output {
    const char *directory;
    int name_digits;
    uint64_t number;
    Buf segment;
} Output;

typedef struct Conversion {
    const Counters *counters;
    size_t page_size;
    unsigned mode;
    Slru old_offsets;
    Slru old_members;
    Output offsets;
    Output members;
    Error *error;
} Conversion;

static uint32_t successor(uint32_t multixact)
{
    return multixact == UINT32_MAX ? 1 : multixact + 1;
}

static MemberPlace place_member(uint64_t offset, size_t page_size)
{
    uint64_t group = offset / GROUP_MEMBERS;
    size_t groups_per_page = page_size / GROUP_BYTES;
    size_t start = group % groups_per_page * GROUP_BYTES;

    return (MemberPlace){group / groups_per_page, start + offset % GROUP_MEMBERS,
                         start + GROUP_MEMBERS + offset % GROUP_MEMBERS * sizeof(uint32_t)};
}

static bool read_bytes(Conversion *conversion, Slru *slru, uint64_t page, size_t at, void *target,
                       size_t size)
{
    const char *bytes = slru_page(slru, page);

    if (bytes == NULL)
        return error_set(conversion->error, "could not read page %" PRIu64 " of \"%s\"", page,
                         slru->directory);
    memcpy(target, bytes + at, size);
    return true;
}

/* Some minor releases store the offset of the next multixact only in the control file. */
static bool read_offset(Conversion *conversion, uint32_t multixact, uint32_t *offset)
{
    size_t per_page = conversion->page_size / sizeof(*offset);

    *offset = (uint32_t)conversion->counters->next_offset;
    return multixact == MAX_OF(conversion->counters->next_multixact, 1) ||
           read_bytes(conversion, &conversion->old_offsets, multixact / per_page,
                      multixact % per_page * sizeof(*offset), offset, sizeof(*offset));
}

/* A crash can leave zeroes for a multixact that no row refers to.  That one gets no member. */
static bool choose_member(Conversion *conversion, uint32_t multixact, Member *chosen, bool *valid)
{
    bool is_last = successor(multixact) == MAX_OF(conversion->counters->next_multixact, 1);
    uint32_t offset = 0;
    uint32_t end = 0;

    if (!read_offset(conversion, multixact, &offset) ||
        !read_offset(conversion, successor(multixact), &end))
        return false;
    *chosen = (Member){0};
    *valid = offset != 0 && (end != 0 || is_last) && end != offset;
    if (*valid && end - offset > INT32_MAX)
        return error_set(conversion->error, "multixact %" PRIu32 " is damaged", multixact);
    for (; *valid && offset != end; offset++) {
        MemberPlace place = place_member(offset, conversion->page_size);
        Slru *members = &conversion->old_members;
        Member member = {0};

        if (!read_bytes(conversion, members, place.page, place.xid, &member.xid,
                        sizeof(member.xid)) ||
            !read_bytes(conversion, members, place.page, place.kind, &member.kind, 1))
            return false;
        if (member.xid != 0 && (chosen->xid == 0 || member.kind >= FIRST_UPDATING_KIND))
            *chosen = member;
    }
    return true;
}

static bool flush(Conversion *conversion, Output *output)
{
    Arena arena = {0};
    bool ok = output->segment.length == 0 ||
              file_replace_durably(arena_format(&arena, "%s/%0*" PRIX64, output->directory,
                                                output->name_digits, output->number),
                                   buf_span(&output->segment), conversion->mode, conversion->error);

    buf_truncate(&output->segment, 0);
    arena_free(&arena);
    return ok;
}

static bool write_bytes(Conversion *conversion, Output *output, uint64_t page, size_t at,
                        const void *bytes, size_t size)
{
    size_t start = page % SLRU_PAGES_PER_SEGMENT * conversion->page_size;
    Buf *segment = &output->segment;

    if (page / SLRU_PAGES_PER_SEGMENT != output->number && !flush(conversion, output))
        return false;
    output->number = page / SLRU_PAGES_PER_SEGMENT;
    if (segment->length <= start) {
        size_t missing = start + conversion->page_size - segment->length;

        memset(buf_reserve(segment, missing), 0, missing);
        segment->length += missing;
    }
    memcpy(segment->data + start + at, bytes, size);
    return true;
}

static bool write_offset(Conversion *conversion, uint32_t multixact, uint64_t offset)
{
    size_t per_page = conversion->page_size / sizeof(offset);

    return write_bytes(conversion, &conversion->offsets, multixact / per_page,
                       multixact % per_page * sizeof(offset), &offset, sizeof(offset));
}

static bool write_member(Conversion *conversion, uint64_t offset, Member member)
{
    MemberPlace place = place_member(offset, conversion->page_size);
    Output *members = &conversion->members;

    return write_bytes(conversion, members, place.page, place.kind, &member.kind, 1) &&
           write_bytes(conversion, members, place.page, place.xid, &member.xid, sizeof(member.xid));
}

/* A multixact ends where the next begins, and the server reads the pages of the next of both. */
static bool convert(Conversion *conversion, uint64_t *next_offset)
{
    uint32_t next = MAX_OF(conversion->counters->next_multixact, 1);
    uint32_t multixact = MAX_OF(conversion->counters->oldest_multixact, 1);

    for (*next_offset = 1; multixact != next; multixact = successor(multixact)) {
        Member member = {0};
        bool valid = false;

        if (!choose_member(conversion, multixact, &member, &valid) ||
            !write_offset(conversion, multixact, *next_offset) ||
            (valid && !write_member(conversion, (*next_offset)++, member)))
            return false;
    }
    return write_offset(conversion, next, *next_offset) &&
           write_member(conversion, *next_offset, (Member){0}) &&
           flush(conversion, &conversion->offsets) && flush(conversion, &conversion->members);
}

bool multixact_convert(const char *from, const char *to, const Counters *counters, size_t page_size,
                       unsigned mode, uint64_t *next_offset, Error *error)
{
    Arena arena = {0};
    Conversion conversion = {.counters = counters,
                             .page_size = page_size,
                             .mode = mode,
                             .old_offsets = {path_join(&arena, from, "offsets"), page_size},
                             .old_members = {path_join(&arena, from, "members"), page_size},
                             .offsets = {path_join(&arena, to, "offsets"), 4},
                             .members = {path_join(&arena, to, "members"), 15},
                             .error = error};

    /* The kinds are bytes of a word, so their order is the machine's. */
    bool ok = (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ||
               error_set(error, "multixacts are converted only on little-endian machines")) &&
              convert(&conversion, next_offset);
    slru_free(&conversion.old_offsets);
    slru_free(&conversion.old_members);
    buf_free(&conversion.offsets.segment);
    buf_free(&conversion.members.segment);
    arena_free(&arena);
    return ok;
}
