#include "engine/stage_question.h"

#include "stage/values.h"

void stage_question_open(StageQuestion *question, Database *database, bool sequence_values)
{
    const Engine *engine = database->engine;

    *question = (StageQuestion){.database = database, .sequence_values = sequence_values};
    if (digest_is_possible(engine->old_locks.major) &&
        stage_read_digest(engine->stage, database->oid, &question->expected))
        question->at = QUESTION_LAYOUT;
}

static void on_row(Job *job, Span row)
{
    StageQuestion *question = container_of(job, StageQuestion, job);

    if (question->at == QUESTION_LAYOUT)
        digest_add_catalog(&question->layout, row);
    else
        buf_add_line(&question->rows, row);
}

static void on_done(Job *job, Outcome outcome, const Error *error)
{
    StageQuestion *question = container_of(job, StageQuestion, job);
    Database *database = question->database;
    DigestLayout *known = &database->engine->digest_layout;
    Span rows = buf_span(&question->rows);

    if (outcome != OUTCOME_OK) {
        engine_log(database, "it is dumped, because it could not be compared with the stage: %s",
                   buf_text(&error->message));
        question->at = QUESTION_ANSWERED;
    } else if (question->at == QUESTION_LAYOUT) {
        digest_free_layout(known);
        *known = question->layout;
        question->layout = (DigestLayout){0};
    } else if (question->at == QUESTION_DIGEST) {
        question->at = span_equal(span_without_newlines(rows), buf_span(&question->expected))
                           ? QUESTION_VALUES
                           : QUESTION_ANSWERED;
    } else {
        question->at = QUESTION_ANSWERED;
        database->unchanged = values_are_complete(rows);
        buf_free(&database->values);
        database->values = question->rows;
        question->rows = (Buf){0};
    }
    buf_truncate(&question->rows, 0);
}

Job *stage_question_next(StageQuestion *question)
{
    const Engine *engine = question->database->engine;
    Major old_major = engine->old_locks.major;
    Job *job = &question->job;

    *job = (Job){.activity = "digest",
                 .database = question->database->name,
                 .setup = pool_plain_session,
                 .row = on_row,
                 .done = on_done};
    if (question->at == QUESTION_LAYOUT && engine->digest_layout.hashes.length > 0)
        question->at = QUESTION_DIGEST;
    if (question->at == QUESTION_LAYOUT)
        buf_add_text(&job->sql, digest_layout_query);
    else if (question->at == QUESTION_DIGEST)
        digest_query(&engine->digest_layout, old_major, &job->sql);
    else
        values_query(&(ValuesScope){old_major, engine->major, question->sequence_values},
                     &job->sql);
    return job;
}

void stage_question_free(StageQuestion *question)
{
    buf_free(&question->expected);
    digest_free_layout(&question->layout);
    buf_free(&question->rows);
    *question = (StageQuestion){0};
}
