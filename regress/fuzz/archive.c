/* Reads an archive whole and in pieces, then plans, schedules and renders it. */
#include "fuzz.h"

#include "archive/reader.h"
#include "plan/render.h"
#include "plan/schedule.h"

#define WIDTH 3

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

    render_session(plan->archive, plan->major, &sql);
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
    Plan *plan = plan_build(archive, major_find(choice % 2 ? 15 : 18));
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

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size_t choice = 0;

    for (size_t i = 0; i < size; i += 7)
        choice += data[i];

    ArchiveReader whole = read_in_pieces(data, size, size);
    ArchiveReader pieces = read_in_pieces(data, size, 1 + choice % 97);
    assert_same_result(&whole, &pieces);
    if (whole.status == READ_DONE && plan_refusal(whole.archive) == NULL)
        replay(whole.archive, choice);
    reader_free(&whole);
    reader_free(&pieces);
    return 0;
}
