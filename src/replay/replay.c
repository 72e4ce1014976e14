#include "replay/replay.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "plan/render.h"

#define SQL_SHOWN_LIMIT 4000

typedef struct BatchJob {
    Job job;
    Replay *replay;
    Batch batch; /* empty for one step of a suspect */
    bool ends_step;

    const Step *heaviest;
    size_t entries;
    const Step *marked; /* by the last mark, or NULL */
    double marked_at;
} BatchJob;

void replay_init(Replay *replay, Plan *plan, RenderOptions options)
{
    replay->plan = plan;
    replay->renderer = renderer_create(plan, options);
    renderer_session(replay->renderer, &replay->setup);
    schedule_init(&replay->schedule, plan, BATCH_DEFAULT_LIMITS);
    replay->database->tally.start = report_now(replay->report);
    vec_each (step, &plan->graph.steps)
        replay->database->tally.objects += step->entry != NULL;
}

void replay_free(Replay *replay)
{
    vec_each (batch, &replay->suspects)
        free(batch->steps.items);
    free(replay->suspects.items);
    renderer_free(replay->renderer);
    schedule_free(&replay->schedule);
    buf_free(&replay->setup);
    *replay = (Replay){0};
}

bool replay_is_finished(const Replay *replay)
{
    return replay->schedule.steps_left == 0;
}

bool replay_is_paused(const Replay *replay)
{
    return replay->schedule.paused_at != STEP_NONE;
}

Demand replay_demand(const Replay *replay)
{
    if (replay->stopped)
        return DEMAND_NONE;
    if (replay->suspects.count > 0)
        return replay->running == 0 ? DEMAND_SOME : DEMAND_NONE;
    if (!schedule_has_ready(&replay->schedule))
        return DEMAND_NONE;
    return replay->schedule.weight_left > replay->schedule.limits.weight ? DEMAND_MUCH
                                                                         : DEMAND_SOME;
}

/* pg_dump writes the number of a role that is gone, and the server then quotes that as a name. */
static void hint_dropped_role(const ArchiveEntry *entry, const char *message, Error *error)
{
    Span rest = span_of(message);
    Span part;
    uint64_t oid;

    if (!text_is(entry->desc, "ACL") || !span_split(&rest, '"', &part) ||
        !span_split(&rest, '"', &part) || !span_to_uint(part, UINT32_MAX, &oid))
        return;
    error_detail(error, "That is the OID of a dropped role. pg_init_privs keeps it if the role had "
                        "created an extension.");
    error_hint(error,
               "In that database of the old cluster, run: DELETE FROM pg_init_privs WHERE EXISTS "
               "(SELECT FROM aclexplode(initprivs) WHERE %" PRIu64 " IN (grantor, grantee));",
               oid);
}

void replay_blame(Error *error, const char *database, const ArchiveEntry *entry, const char *sql,
                  const Error *cause)
{
    Buf object = {0};

    archive_describe(entry, &object);
    error_set(error, "could not restore %s in database \"%s\": %s", object.data, database,
              buf_text(&cause->message));
    if (cause->detail.length > 0)
        error_detail(error, "%s", cause->detail.data);

    /* A subscription or a user mapping may hold a password. */
    sql += strspn(sql, "\n");
    if (text_is(entry->desc, "SUBSCRIPTION") || text_is(entry->desc, "USER MAPPING") ||
        text_is(entry->desc, "SERVER"))
        error_detail(error, "The command is not shown, because it may hold a password.");
    else
        error_detail(error, "Command was: %.*s%s", SQL_SHOWN_LIMIT, sql,
                     strlen(sql) > SQL_SHOWN_LIMIT ? " ..." : "");
    if (cause->hint.length > 0)
        error_hint(error, "%s", cause->hint.data);
    hint_dropped_role(entry, buf_text(&cause->message), error);
    buf_free(&object);
}

static const Step *step_of(const Replay *replay, const Batch *batch, size_t position)
{
    return &replay->plan->graph.steps.items[batch->steps.items[position]];
}

static Batch *current_suspect(const Replay *replay)
{
    return &replay->suspects.items[replay->suspects.count - 1];
}

static void complete(Replay *replay, Batch *batch)
{
    Tally *tally = &replay->database->tally;

    replay->weight_done += batch->weight;
    tally->share_done = (double)replay->weight_done /
                        (double)MAX_OF(replay->weight_taken + replay->schedule.weight_left, 1);
    for (size_t i = 0; i < batch->steps.count; i++) {
        const ArchiveEntry *entry = step_of(replay, batch, i)->entry;

        tally->objects_done += entry != NULL;
        if (entry != NULL && replay->completed != NULL)
            replay->completed(replay, entry);
    }
    schedule_complete(&replay->schedule, batch);
    free(batch->steps.items);
}

static void tell_progress(Replay *replay)
{
    if (replay->progress != NULL)
        replay->progress(replay);
}

/* Reports a failure, and returns whether the replay goes on without the step. */
static bool report_step_failure(Replay *replay, const Step *step, Outcome outcome,
                                const Error *cause)
{
    const ArchiveEntry *entry = step ? step->entry : NULL;
    Error error = {0};
    Buf sql = {0};

    if (entry != NULL) {
        render_definition(replay->plan->archive, entry, &sql);
        render_owner(entry, &sql);
        buf_add_text(&sql, entry->has_data && entry->copy ? entry->copy : "");
        replay_blame(&error, replay->database->name, entry,
                     replay->part_sql ? replay->part_sql : sql.data, cause);
    } else {
        error_set(&error, "could not restore database \"%s\": %s", replay->database->name,
                  buf_text(&cause->message));
    }
    replay->stopped = outcome != OUTCOME_FAILED || replay->refused == NULL;
    if (replay->stopped)
        replay->failed(replay, &error);
    else
        replay->refused(replay, entry, &error);
    error_clear(&error);
    buf_free(&sql);
    return !replay->stopped;
}

static void on_batch_done(Job *job, Outcome outcome, const Error *cause)
{
    BatchJob *batch_job = container_of(job, BatchJob, job);
    Replay *replay = batch_job->replay;
    Batch batch = batch_job->batch;
    const Step *first = step_of(replay, &batch, 0);
    Source *source = job->source;

    free(batch_job);
    replay->running--;
    if (outcome == OUTCOME_FAILED && !replay->stopped && !first->alone) {
        char *note = mem_format("a batch failed, and is replayed entry by entry: %s",
                                buf_text(&cause->message));

        /* Where failures are expected, each is reported by itself. */
        if (replay->refused == NULL)
            source->notice(source, note);
        free(note);
        replay->database->retried_batches++;
        vec_push(&replay->suspects, batch);
        return;
    }

    /* The fate of a lost commit is unknown, and what runs alone may not be repeatable. */
    if (replay->stopped ||
        (outcome != OUTCOME_OK &&
         !report_step_failure(replay, outcome == OUTCOME_FAILED ? first : NULL, outcome, cause))) {
        free(batch.steps.items);
        return;
    }
    complete(replay, &batch);
    tell_progress(replay);
}

static void on_suspect_done(Job *job, Outcome outcome, const Error *cause)
{
    BatchJob *batch_job = container_of(job, BatchJob, job);
    Replay *replay = batch_job->replay;
    Batch *batch = current_suspect(replay);
    bool ends_step = batch_job->ends_step;

    free(batch_job);
    replay->running--;
    if (outcome != OUTCOME_OK &&
        !report_step_failure(replay, step_of(replay, batch, replay->suspect_position), outcome,
                             cause))
        return;
    replay->suspect_part = ends_step ? 0 : replay->suspect_part + 1;
    if (ends_step && ++replay->suspect_position == batch->steps.count) {
        complete(replay, batch);
        replay->suspects.count--;
        replay->suspect_position = 0;
        tell_progress(replay);
    }
}

static void describe(const Job *job, const char *mark, Buf *out)
{
    const BatchJob *batch_job = container_of(job, BatchJob, job);
    const Step *marked = render_find_mark(batch_job->replay->plan, mark);

    if (marked == NULL && batch_job->heaviest == NULL)
        return;
    archive_describe((marked ? marked : batch_job->heaviest)->entry, out);
    if (marked == NULL && batch_job->entries > 1)
        buf_format(out, " and %zu more", batch_job->entries - 1);
}

static void on_mark(Job *job, const char *mark, double time)
{
    BatchJob *batch_job = container_of(job, BatchJob, job);
    Replay *replay = batch_job->replay;
    double seconds = time - batch_job->marked_at;
    Buf object = {0};

    if (batch_job->marked != NULL && report_is_slow(replay->report, seconds)) {
        archive_describe(batch_job->marked->entry, &object);
        report_add_object(replay->report, replay->database, object.data, seconds);
        buf_free(&object);
    }
    batch_job->marked = render_find_mark(replay->plan, mark);
    batch_job->marked_at = time;
}

static void find_heaviest(BatchJob *batch_job, const uint32_t *steps, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const Step *step = &batch_job->replay->plan->graph.steps.items[steps[i]];

        batch_job->entries += step->entry != NULL;
        if (step->entry != NULL &&
            (batch_job->heaviest == NULL || step->weight > batch_job->heaviest->weight))
            batch_job->heaviest = step;
    }
}

Job *replay_next(Replay *replay)
{
    BatchJob *batch_job = mem_alloc(1, sizeof(*batch_job));
    Job *job = &batch_job->job;
    const uint32_t *steps;
    size_t count = 1;

    batch_job->replay = replay;
    job->activity = "replay";
    job->database = replay->database->name;
    job->describe = describe;
    job->mark = on_mark;
    job->setup = replay->setup.data;
    if (replay->suspects.count > 0) {
        steps = current_suspect(replay)->steps.items + replay->suspect_position;
        job->done = on_suspect_done;
    } else {
        schedule_take(&replay->schedule, &batch_job->batch);
        steps = batch_job->batch.steps.items;
        count = batch_job->batch.steps.count;
        job->weight = batch_job->batch.weight;
        job->done = on_batch_done;
        replay->weight_taken += job->weight;
        replay->database->batches++;
    }
    find_heaviest(batch_job, steps, count);
    batch_job->ends_step = true;
    if (replay->compose != NULL) {
        batch_job->ends_step =
            replay->compose(replay, job, steps, count, replay->suspects.count > 0);
    } else if (replay->load != NULL && batch_job->heaviest != NULL &&
               batch_job->heaviest->entry->has_data) {
        replay->load(replay, job, batch_job->heaviest->entry);
    } else {
        buf_add_text(&job->sql, "BEGIN;\n");
        renderer_render(replay->renderer, steps, count, &job->sql);
        buf_add_text(&job->sql, ";COMMIT");
    }
    replay->running++;
    return job;
}
