/*
 * Reads an archive whole and in pieces, plans, schedules and renders it, and unpacks its data.
 *
 * An input that does not begin like a custom-format archive is a directory: for each file a name,
 * a zero byte, the length in two bytes, and the contents.
 */
#include "fuzz.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "archive/reader.h"
#include "base/file.h"
#include "data/directory.h"
#include "data/unpack.h"
#include "plan/render.h"
#include "plan/schedule.h"
#include "plan/session.h"

#define WIDTH 3

/* A few bytes may unpack to gigabytes.  Each parcel must be small, and only so much is read. */
#define LARGEST_PARCEL ((size_t)2 * 1024 * 1024)
#define MOST_UNPACKED ((size_t)8 * 1024 * 1024)

static ArchiveReader read_in_pieces(const uint8_t *data, size_t size, size_t piece)
{
    ArchiveReader reader = {0};

    for (size_t at = 0; at < size; at += piece)
        reader_feed(&reader, data + at, MIN_OF(piece, size - at));
    assert(reader_finish(&reader) != READ_MORE);
    return reader;
}

static void assert_same_entry(const ArchiveEntry *a, const ArchiveEntry *b)
{
    assert(text_is(a->tag, b->tag) && text_is(a->desc, b->desc) && text_is(a->defn, b->defn));
    assert(text_is(a->drop, b->drop) && text_is(a->copy, b->copy));
    assert(text_is(a->schema, b->schema) && text_is(a->owner, b->owner));
    assert(text_is(a->tablespace, b->tablespace) && text_is(a->tableam, b->tableam));
    assert(a->id == b->id && a->oid == b->oid && a->section == b->section);
    assert(a->relkind == b->relkind && a->has_data == b->has_data);
    assert(a->data_offset == b->data_offset && a->dependency_count == b->dependency_count);
    for (uint32_t i = 0; i < a->dependency_count; i++)
        assert(a->dependencies[i] == b->dependencies[i]);
}

static void assert_same_result(const ArchiveReader *a, const ArchiveReader *b)
{
    assert(a->status == b->status);
    assert(text_is(buf_text(&a->error.message), buf_text(&b->error.message)));
    if (a->status != READ_DONE) {
        assert(strstr(buf_text(&a->error.message), " at byte ") != NULL);
        return;
    }
    assert(a->archive->toc_size == b->archive->toc_size);
    assert(text_is(a->archive->encoding, b->archive->encoding));
    assert(a->archive->entries.count == b->archive->entries.count);
    for (size_t i = 0; i < a->archive->entries.count; i++)
        assert_same_entry(&a->archive->entries.items[i], &b->archive->entries.items[i]);
}

static void render_batch(const Plan *plan, const Batch *batch, unsigned *runs)
{
    const Step *previous = NULL;
    Buf sql = {0};

    session_for_restore(plan->archive, plan->major, &sql);
    for (size_t i = 0; i < batch->steps.count; i++) {
        const Step *step = &plan->graph.steps.items[batch->steps.items[i]];

        if (step->entry == NULL)
            continue;
        runs[step->entry - plan->archive->entries.items]++;
        render_settings(step, previous, &sql);
        render_definition(plan->archive, step->entry, &sql);
        render_owner(step->entry, &sql);
        render_access_method(step->entry, &sql);
        previous = step;
    }
    assert(strlen(buf_text(&sql)) == sql.length);
    buf_free(&sql);
}

static void replay(const Archive *archive, size_t choice)
{
    Plan *plan =
        plan_build(archive, choice % 2 ? major_oldest_accelerated() : major_newest_accelerated());
    unsigned *runs = mem_alloc(archive->entries.count, sizeof(*runs));
    Batch running[WIDTH];
    size_t count = 0;
    Schedule schedule;

    schedule_init(&schedule, plan, choice % 3 ? (BatchLimits){200, 10} : BATCH_DEFAULT_LIMITS);
    while (schedule.steps_left > 0) {
        if (count < WIDTH && schedule_has_ready(&schedule)) {
            running[count] = (Batch){0};
            schedule_take(&schedule, &running[count]);
            render_batch(plan, &running[count++], runs);
        } else if (count > 0) {
            Batch *batch = &running[choice++ % count];

            schedule_complete(&schedule, batch);
            free(batch->steps.items);
            *batch = running[--count];
        } else {
            assert(schedule.paused_at != STEP_NONE);
            schedule_resume(&schedule);
        }
    }
    assert(count == 0);
    for (size_t i = 0; i < archive->entries.count; i++)
        assert(runs[i] == (kind_of(&archive->entries.items[i])->lane != LANE_DATABASE));
    schedule_free(&schedule);
    plan_free(plan);
    free(runs);
}

static void assert_names_offset(const Error *error)
{
    assert(strstr(buf_text(&error->message), " byte ") != NULL);
}

static void assert_names_file(const Error *error)
{
    assert(strstr(buf_text(&error->message), "file \"") != NULL);
}

static void take_losses(Losses *losses)
{
    vec_each (loss, losses) {
        assert_names_file(loss);
        error_clear(loss);
    }
    losses->count = 0;
}

/* Returns the number of entries that end in it. */
static size_t check_parcel(const Parcel *parcel)
{
    size_t covered = 0;
    size_t ends = 0;

    vec_each (portion, &parcel->portions) {
        assert(portion->start == covered);
        covered += portion->length;
        ends += portion->ends_entry;
    }
    assert(covered == parcel->bytes.length && covered <= LARGEST_PARCEL);
    return ends;
}

/* Unpacks the entries as one batch, and returns the number of bytes that came out. */
static size_t unpack(const Blocks *blocks, const IndexVec *positions)
{
    Unpacker unpacker;
    Parcel parcel = {0};
    size_t bytes = 0;
    size_t ends = 0;

    unpacker_init(&unpacker, blocks);
    vec_each (position, positions)
        unpacker_add(&unpacker, blocks, *position);
    while (unpacker_can_go_on(&unpacker) && bytes < MOST_UNPACKED) {
        unpacker_fill(&unpacker, &parcel);
        ends += check_parcel(&parcel);
        take_losses(&parcel.losses);
        bytes += parcel.bytes.length;
    }
    assert(ends == unpacker.done);
    if (error_is_set(&unpacker.error))
        (unpacker.directory ? assert_names_file : assert_names_offset)(&unpacker.error);
    else
        assert(ends == positions->count || bytes >= MOST_UNPACKED);
    parcel_free(&parcel);
    unpacker_free(&unpacker);
    return bytes;
}

/* As in a restore, tables share batches, and a piece of large objects is alone. */
static void unpack_all(const Blocks *blocks, size_t file_size)
{
    const Archive *archive = blocks->archive;
    IndexVec tables = {0};
    size_t bytes = 0;

    for (uint32_t i = 0; i < archive->entries.count && bytes < MOST_UNPACKED; i++) {
        const Extent *extent = &blocks->extents[i];

        if (!archive->entries.items[i].has_data)
            continue;
        assert(extent->complete && extent->start <= extent->end && extent->end <= file_size);
        if (blocks_holds_objects(&archive->entries.items[i]))
            bytes += unpack(blocks, &(IndexVec){.items = &i, .count = 1});
        else
            vec_push(&tables, i);
    }
    unpack(blocks, &tables);
    free(tables.items);
}

/* Scans the data as if it came through a pipe. */
static bool scan_in_pieces(Blocks *blocks, const uint8_t *data, size_t size, size_t piece)
{
    Error error = {0};
    bool ok = true;

    for (size_t at = blocks->archive->toc_size; ok && at < size; at += piece)
        ok = blocks_scan(blocks, (Span){(const char *)data + at, MIN_OF(piece, size - at)}, &error);
    ok = ok && blocks_check_complete(blocks, &error);
    if (!ok)
        assert_names_offset(&error);
    error_clear(&error);
    return ok;
}

static bool has_offsets(const Archive *archive)
{
    vec_each (entry, &archive->entries)
        if (entry->data_offset != 0)
            return true;
    return false;
}

/* Takes two copies of the archive, since finding the blocks adds entries. */
static void read_data(Archive *of_file, Archive *of_pipe, const uint8_t *data, size_t size,
                      size_t choice)
{
    int fd = memfd_create("archive", MFD_CLOEXEC);
    ssize_t written = write(fd, data, size);
    Error error = {0};
    Blocks file;
    Blocks piped;

    assert(written == (ssize_t)size);
    blocks_init(&file, of_file, fd, 1 + choice % WIDTH);
    blocks_init(&piped, of_pipe, fd, 1 + choice % WIDTH);

    bool found = blocks_find_in_file(&file, &error);
    if (found)
        unpack_all(&file, size);
    else
        assert_names_offset(&error);

    bool scanned = scan_in_pieces(&piped, data, size, 1 + choice % 89);
    if (scanned && has_offsets(of_file)) {
        unpack_all(&piped, size);
    } else if (scanned) {
        assert(found);
        for (size_t i = 0; i < of_file->entries.count; i++)
            assert(file.extents[i].start == piped.extents[i].start &&
                   file.extents[i].end == piped.extents[i].end);
    }
    error_clear(&error);
    blocks_free(&file);
    blocks_free(&piped);
    close(fd);
}

static void write_files(int directory, Span rest, Args *names)
{
    const char *end;

    while ((end = memchr(rest.start, '\0', rest.length)) != NULL &&
           (size_t)(end - rest.start) + 3 <= rest.length) {
        const char *name = rest.start;
        size_t left = rest.length - (size_t)(end + 3 - name);
        size_t length = MIN_OF((size_t)((uint8_t)end[1] << 8 | (uint8_t)end[2]), left);
        int fd =
            strchr(name, '/') ? -1 : openat(directory, name, O_WRONLY | O_CREAT | O_EXCL, 0600);

        if (fd >= 0) {
            assert(file_write_all(fd, end + 3, length));
            args_add(names, name);
            close(fd);
        }
        rest = (Span){end + 3 + length, left - length};
    }
}

static void read_directory(Span files, size_t choice)
{
    char path[] = "/dev/shm/pg_hoist-fuzz-XXXXXX";
    int directory = open(mkdtemp(path), O_RDONLY | O_DIRECTORY);
    ArchiveReader reader = {0};
    Losses losses = {0};
    Args names = {0};
    Blocks blocks;

    write_files(directory, files, &names);
    if (reader_read_directory(&reader, path) == READ_DONE) {
        blocks_init(&blocks, reader.archive, -1, 1 + choice % WIDTH);
        directory_find_data(&blocks, &losses);
        take_losses(&losses);
        unpack_all(&blocks, SIZE_MAX);
        blocks_free(&blocks);
    } else if (reader.status == READ_DAMAGED) {
        assert_names_file(&reader.error);
    }
    vec_each (name, &names)
        unlinkat(directory, *name, 0);
    close(directory);
    assert(rmdir(path) == 0);
    args_free(&names);
    free(losses.items);
    reader_free(&reader);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size_t choice = 0;

    for (size_t i = 0; i < size; i += 7)
        choice += data[i];
    if (size > 0 && data[0] != 'P') {
        read_directory((Span){(const char *)data, size}, choice);
        return 0;
    }

    ArchiveReader whole = read_in_pieces(data, size, size);
    ArchiveReader pieces = read_in_pieces(data, size, 1 + choice % 97);
    assert_same_result(&whole, &pieces);
    if (whole.status == READ_DONE && plan_refusal(whole.archive) == NULL)
        replay(whole.archive, choice);
    if (whole.status == READ_DONE)
        read_data(whole.archive, pieces.archive, data, size, choice);
    reader_free(&whole);
    reader_free(&pieces);
    return 0;
}
