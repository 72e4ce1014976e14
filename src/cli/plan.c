#include "cli/commands.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "archive/reader.h"
#include "base/file.h"
#include "base/quote.h"
#include "plan/schedule.h"

typedef struct KindCount {
    const char *desc;
    bool serial;
    size_t count;
} KindCount;

static int most_first(const void *a, const void *b)
{
    const KindCount *left = a;
    const KindCount *right = b;

    if (left->count != right->count)
        return left->count < right->count ? 1 : -1;
    return strcmp(left->desc, right->desc);
}

static void describe_kinds(const Archive *archive, Buf *out)
{
    VEC(KindCount) counts = {0};
    Map by_desc = {0};

    vec_each (entry, &archive->entries) {
        uint32_t *index = map_slot(&by_desc, span_of(entry->desc));

        if (*index == MAP_NONE) {
            Lane lane = kind_of(entry)->lane;

            *index = (uint32_t)counts.count;
            vec_push(&counts,
                     ((KindCount){entry->desc, lane <= LANE_SERIAL || lane == LANE_DATABASE, 0}));
        }
        counts.items[*index].count++;
    }
    if (counts.count > 1)
        qsort(counts.items, counts.count, sizeof(KindCount), most_first);
    buf_format(out, "Entries:        %zu\n", archive->entries.count);
    vec_each (kind, &counts) {
        buf_format(out, "  %10zu  ", kind->count);
        quote_printable(out, span_of(kind->desc));
        buf_add_text(out, kind->serial ? " (serial)\n" : "\n");
    }
    free(counts.items);
    map_free(&by_desc);
}

static void describe_batches(const Plan *plan, Buf *out)
{
    Schedule schedule;
    size_t batches = 0;
    uint64_t locks = 0;

    schedule_init(&schedule, plan, BATCH_DEFAULT_LIMITS);

    uint64_t chain = schedule_longest_chain(&schedule);
    while (schedule.steps_left > 0) {
        Batch batch = {0};

        if (!schedule_has_ready(&schedule)) {
            schedule_resume(&schedule);
            continue;
        }
        schedule_take(&schedule, &batch);
        schedule_complete(&schedule, &batch);
        batches++;
        locks = MAX_OF(locks, batch.locks);
        free(batch.steps.items);
    }
    schedule_free(&schedule);
    buf_format(out, "Batches:        %zu on one connection\n", batches);
    buf_format(out, "Longest chain:  %.1f%% of the work is serial\n",
               100.0 * (double)chain / (double)MAX_OF(plan->weight, 1));
    buf_format(out, "Locks:          about %" PRIu64 " in the largest batch\n", locks);
}

static void describe(const Archive *archive, Buf *out)
{
    Major major = major_parse(archive->dump_version);
    const char *refusal = plan_refusal(archive);

    buf_add_text(out, "Database:       ");
    quote_printable(out, span_of(archive->database));
    buf_format(out, "\nArchive:        format 1.%d, from pg_dump ", archive->minor_version);
    quote_printable(out, span_of(archive->dump_version));
    buf_add_char(out, '\n');
    describe_kinds(archive, out);
    if (refusal != NULL) {
        buf_format(out, "Stock pg_restore would restore it, because %s.\n", refusal);
        return;
    }

    Plan *plan =
        plan_build(archive, major_is_accelerated(major) ? major : major_newest_accelerated());
    describe_batches(plan, out);
    plan_free(plan);
}

int command_plan(Invocation *invocation)
{
    const Args *operands = &invocation->options.operands;
    ArchiveReader reader = {0};
    int status = EXIT_FAILURE;
    Buf out = {0};

    if (operands->count != 1) {
        error_set(&invocation->error, "\"plan\" takes one archive");
        command_hint_help(invocation);
        return EXIT_FAILURE;
    }

    const char *path = operands->items[0];
    if ((file_exists_in(path, ".") ? reader_read_directory : reader_read_file)(
            &reader, text_is(path, "-") ? "/dev/stdin" : path) == READ_DONE) {
        describe(reader.archive, &out);
        status = command_print(invocation, &out);
    } else {
        error_set(&invocation->error, "could not read archive \"%s\": %s", path,
                  reader.error.message.data);
        if (reader.error.detail.length > 0)
            error_detail(&invocation->error, "%s", reader.error.detail.data);
        if (reader.status == READ_UNSUPPORTED)
            error_hint(&invocation->error,
                       "pg_hoist reads the custom and directory formats of pg_dump 12 to %s.",
                       major_name(major_newest_accelerated()).text);
    }
    reader_free(&reader);
    return status;
}
