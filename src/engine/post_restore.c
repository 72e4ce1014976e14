#include "engine/post_restore.h"

#include <stdlib.h>
#include <string.h>

#include "plan/session.h"
#include "shortcut/statistics.h"
#include "stage/transferred.h"
#include "verify/verify.h"

/* A job ends at the first table boundary after this many bytes of rows. */
#define IMPORT_BYTES ((size_t)96 * 1024)
#define IMPORT_WEIGHT 8000

/* With fewer rows than this, the survey is not worth another connection. */
#define LARGE_SURVEY 5000
#define FEWEST_ANALYZED 1000

/* Of one class, that a rehearsal lists for one database. */
#define MOST_DIFFERENCES 20

typedef struct PostJob {
    Job job;
    PostRestore *post;

    PostPhase phase;
    Check check;
} PostJob;

static const char sections[] = {
    [POST_TABLE_STATISTICS] = STATISTICS_OF_TABLE_COLUMNS,
    [POST_INDEX_STATISTICS] = STATISTICS_OF_INDEX_COLUMNS,
    [POST_EXTENDED_STATISTICS] = STATISTICS_EXTENDED,
    [POST_RELATION_STATISTICS] = STATISTICS_OF_RELATIONS,
};

static void skip_finished_sections(PostRestore *post)
{
    while (post->phase < POST_PREPARE && post->statistics.row.start == NULL &&
           !post->statistics.failed && ++post->phase < POST_PREPARE)
        survey_seek(&post->statistics, &post->survey, sections[post->phase]);
}

bool post_restore_init(PostRestore *post, Error *error)
{
    Major major = post->database->engine->major;

    if (!survey_load(&post->survey, post->database->survey_path, error))
        return false;
    post->survey.scope.restored = true;
    session_for_restore(NULL, major, &post->import_session);
    session_for_lookups(&post->import_session);
    session_for_restore(NULL, major, &post->verify_session);
    session_for_facts(major, &post->verify_session);
    survey_seek(&post->statistics, &post->survey, sections[POST_TABLE_STATISTICS]);
    skip_finished_sections(post);
    return true;
}

void post_restore_free(PostRestore *post)
{
    survey_release(&post->statistics);
    buf_free(&post->epilogue);
    buf_free(&post->import_session);
    buf_free(&post->verify_session);
}

bool post_restore_is_past(const PostRestore *post, PostPhase last)
{
    return post->phase > last && post->running == 0;
}

Demand post_restore_demand(const PostRestore *post, PostPhase last)
{
    bool follows_all =
        post->phase == POST_PREPARE || (post->phase == POST_VERIFY && post->next_class == 0);

    if (post->phase > last || (follows_all && post->running > 0))
        return DEMAND_NONE;
    return post->survey.rows >= LARGE_SURVEY ? DEMAND_MUCH : DEMAND_SOME;
}

/* Takes over the differences.  False, with the first of them, if they end the run. */
static bool weigh(const PostRestore *post, Differences *differences, Error *error)
{
    Database *database = post->database;
    const Engine *engine = database->engine;
    bool ok = true;

    if (engine->settings->verify == VERIFY_WARN && !post->strict) {
        engine_warn_of(database, differences);
    } else if (post->lenient) {
        /* A database that lacks an object differs for a known reason. */
        for (size_t i = 0; !database->incomplete && i < differences->count; i++) {
            engine_hint_verify(engine, &differences->items[i].error);
            report_fail(engine->report, database->name, &differences->items[i].error);
        }
    } else if (differences->count > 0) {
        error_copy(error, &differences->items[0].error);
        error_detail(error, "No data file has been transferred.");
        engine_hint_verify(engine, error);
        ok = false;
    }
    differences_free(differences);
    return ok;
}

/* A check that the server refuses counts as a difference. */
static bool weigh_failure(PostJob *post_job, Outcome outcome, const Error *cause, Error *error)
{
    Database *database = post_job->post->database;
    Differences *found = &post_job->check.found;
    bool importing = post_job->phase < POST_PREPARE;
    Difference refusal = {0};

    differences_free(found);
    error_set(error, "could not %s database \"%s\": %s",
              importing ? "import statistics into" : "verify", database->name,
              buf_text(&cause->message));

    /* Stock pg_upgrade carries no statistics to this major, so their loss must not fail the run. */
    if (importing && outcome == OUTCOME_FAILED &&
        !major_has(database->engine->major, FEATURE_STATISTICS_TRANSFER)) {
        error_hint(error, "Some tables have none until they are analyzed.");
        report_warn(database->engine->report, database->name, error);
        return true;
    }
    if (importing && outcome == OUTCOME_FAILED && post_job->post->lenient) {
        if (!database->incomplete)
            engine_leave_out(database, error);
        return true;
    }
    if (outcome != OUTCOME_FAILED || post_job->phase != POST_VERIFY)
        return false;
    error_copy(&refusal.error, error);
    vec_push(found, refusal);
    return weigh(post_job->post, found, error);
}

static void on_done(Job *job, Outcome outcome, const Error *cause)
{
    PostJob *post_job = container_of(job, PostJob, job);
    PostRestore *post = post_job->post;
    Error error = {0};
    bool ok = post_job->phase != POST_VERIFY || check_end(&post_job->check, &error);

    if (post->statistics.failed)
        ok = error_set(&error, "could not read file \"%s\"", post->survey.path);
    ok = ok && (outcome == OUTCOME_OK ? weigh(post, &post_job->check.found, &error)
                                      : weigh_failure(post_job, outcome, cause, &error));
    differences_free(&post_job->check.found);
    free(post_job);
    post->running--;
    if (ok)
        post->progress(post);
    else
        post->failed(post, &error);
    error_clear(&error);
}

/* The row's section and table, with the tab that ends them. */
static Span table_of(Span row)
{
    const char *end = row.length > 2 ? memchr(row.start + 2, '\t', row.length - 2) : NULL;

    return (Span){row.start, end ? (size_t)(end - row.start) + 1 : row.length};
}

/* The sizes of relations cost little, and are always set. */
static bool is_wanted(const PostRestore *post, Span row)
{
    uint32_t table = row.length > 2 ? (uint32_t)strtoul(row.start + 2, NULL, 10) : 0;

    return post->only_tables == NULL || post->phase == POST_RELATION_STATISTICS ||
           map_get(post->only_tables, map_key(&table)) != MAP_NONE;
}

/* An import locks the table, also for an index, so a table's rows stay in one job. */
static void fill_import(PostRestore *post, PostJob *post_job)
{
    SurveyCursor *cursor = &post->statistics;
    Buf rows = {0};
    size_t last_row = 0;

    for (; cursor->row.start != NULL; survey_advance(cursor)) {
        Span table = table_of(cursor->row);

        if (!is_wanted(post, cursor->row))
            continue;

        if (rows.length >= IMPORT_BYTES &&
            strncmp(rows.data + last_row, table.start, table.length) != 0)
            break;
        last_row = rows.length;
        buf_add_line(&rows, cursor->row);
    }

    if (rows.length > 0)
        statistics_import(post->survey.scope.old_major, post->survey.scope.new_major,
                          sections[post->phase], buf_span(&rows), &post_job->job.sql);
    else
        buf_add_text(&post_job->job.sql, "SELECT");

    buf_free(&rows);
    post_job->job.activity = "statistics";
    post_job->job.setup = post->import_session.data;
    post_job->job.weight = IMPORT_WEIGHT;
    skip_finished_sections(post);
}

static void on_file(Job *job, Span row)
{
    buf_add_line(&container_of(job, PostJob, job)->post->database->files, row);
}

/*
 * pg_upgrade analyzed the catalogs while they were empty, and its own listing of the relations
 * may go quadratic on those statistics.  A small sample cures that.  The checkpoint is for the
 * check of sequence values, which reads their files.
 */
static void fill_prepare(PostRestore *post, PostJob *post_job)
{
    const Engine *engine = post->database->engine;
    Buf *sql = &post_job->job.sql;

    buf_add_span(sql, buf_span(&post->epilogue));
    if (post->survey.sections[FACTS_OF_RELATIONS].rows >= FEWEST_ANALYZED)
        buf_add_text(sql, "SET LOCAL default_statistics_target = 10; ANALYZE pg_catalog.pg_class,"
                          " pg_catalog.pg_namespace, pg_catalog.pg_index;\n");
    if (engine->settings->standby_kit != NULL) {
        buf_truncate(&post->database->files, 0);
        transferred_classify(post->survey.scope.old_major, engine->major, sql);
        post_job->job.row = on_file;
    }
    if (post->survey.sections[FACTS_OF_SEQUENCES].rows > 0)
        buf_add_text(sql, "CHECKPOINT;\n");

    post_job->job.setup = post->verify_session.data;
    post->phase++;
}

static void on_fact(Job *job, Span row)
{
    check_row(&container_of(job, PostJob, job)->check, row);
}

/* A check that only looks for the old cluster's rows cannot fail if there are none. */
static bool is_vacuous(const PostRestore *post, const FactClass *class)
{
    if (post->survey.scope.none)
        return class->comparison != COMPARE_INVARIANT;
    return class->comparison == COMPARE_SUBSET &&
           post->survey.sections[(unsigned char)class->tag].rows == 0;
}

static void fill_check(PostRestore *post, PostJob *post_job)
{
    const Engine *engine = post->database->engine;

    /* The last classes are invariants, which are never vacuous. */
    while (is_vacuous(post, &fact_classes[post->next_class]))
        post->next_class++;

    const FactClass *class = &fact_classes[post->next_class++];
    check_begin(&post_job->check, class, &post->survey,
                engine->settings->verify == VERIFY_WARN ? SIZE_MAX
                : post->lenient                         ? MOST_DIFFERENCES
                                                        : 1);
    facts_query(class, &post->survey.scope, &post_job->job.sql);
    post_job->job.setup = post->verify_session.data;
    post_job->job.row = on_fact;
    if (post->next_class == fact_class_count)
        post->phase++;
}

Job *post_restore_next(PostRestore *post)
{
    PostJob *post_job = mem_alloc(1, sizeof(*post_job));
    DatabaseReport *report = post->database->report;
    double now = report_now(post->database->engine->report);

    post_job->post = post;
    post_job->phase = post->phase;
    post_job->job =
        (Job){.activity = "verification", .database = post->database->name, .done = on_done};
    post->running++;
    if (post->phase < POST_PREPARE) {
        if (report->statistics.start == 0)
            report->statistics.start = now;
        fill_import(post, post_job);
    } else if (post->phase == POST_PREPARE) {
        report->statistics.end = report->statistics.start > 0 ? now : 0;
        report->verify.start = now;
        fill_prepare(post, post_job);
    } else {
        fill_check(post, post_job);
    }
    return &post_job->job;
}
