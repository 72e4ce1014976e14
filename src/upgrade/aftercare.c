#include "upgrade/aftercare.h"

#include <stdlib.h>
#include <string.h>

#include "plan/render.h"
#include "shortcut/statistics.h"
#include "upgrade/verify.h"

/* A job ends at the first table boundary after this many bytes of rows. */
#define IMPORT_BYTES ((size_t)96 * 1024)
#define IMPORT_WEIGHT 8000

/* With fewer rows than this, the survey is not worth another connection, nor an ANALYZE. */
#define LARGE_SURVEY 5000

typedef struct CareJob {
    Job job;
    Aftercare *care;

    bool checking;
    Check check;
} CareJob;

static const char sections[] = {
    [CARE_TABLE_STATISTICS] = STATISTICS_OF_TABLE_COLUMNS,
    [CARE_INDEX_STATISTICS] = STATISTICS_OF_INDEX_COLUMNS,
    [CARE_RELATION_STATISTICS] = STATISTICS_OF_RELATIONS,
};

static void skip_finished_sections(Aftercare *care)
{
    while (care->stage < CARE_PREPARE && care->statistics.row.start == NULL &&
           !care->statistics.failed && ++care->stage < CARE_PREPARE)
        survey_seek(&care->statistics, &care->survey, sections[care->stage]);
}

bool aftercare_init(Aftercare *care, Error *error)
{
    const Major *major = care->database->engine->major;

    if (!survey_load(&care->survey, care->database->survey_path, error))
        return false;
    care->survey.scope.restored = true;
    render_session(NULL, major, &care->import_session);
    buf_add_text(&care->import_session, "SET jit = off; SET enable_seqscan = off;"
                                        "SET enable_hashjoin = off; SET enable_mergejoin = off;");
    render_session(NULL, major, &care->verify_session);
    facts_session(major->number * 10000, &care->verify_session);
    survey_seek(&care->statistics, &care->survey, sections[CARE_TABLE_STATISTICS]);
    skip_finished_sections(care);
    return true;
}

void aftercare_free(Aftercare *care)
{
    survey_release(&care->statistics);
    buf_free(&care->epilogue);
    buf_free(&care->import_session);
    buf_free(&care->verify_session);
}

bool aftercare_is_past(const Aftercare *care, CareStage last)
{
    return care->stage > last && care->running == 0;
}

Demand aftercare_demand(const Aftercare *care, CareStage last)
{
    bool follows_all =
        care->stage == CARE_PREPARE || (care->stage == CARE_VERIFY && care->next_class == 0);

    if (care->stage > last || (follows_all && care->running > 0))
        return DEMAND_NONE;
    return care->survey.rows >= LARGE_SURVEY ? DEMAND_MUCH : DEMAND_SOME;
}

/* Takes over the differences.  False, with the first of them, if they end the run. */
static bool weigh(Database *database, Differences *differences, Error *error)
{
    const Engine *engine = database->engine;
    bool ok = true;

    if (engine->live) {
        vec_each (difference, differences)
            vec_push(&database->doubts, *difference);
        differences->count = 0;
    } else if (engine->report->settings.verify == VERIFY_WARN) {
        engine_warn_of(database, differences);
    } else if (differences->count > 0) {
        error_copy(error, &differences->items[0].error);
        error_detail(error, "No data file has been transferred.");
        engine_hint_verify(engine, error);
        ok = false;
    }
    differences_free(differences);
    return ok;
}

/*
 * A check that the server refuses counts as a difference.  So does an import in a rehearsal, where
 * it may have failed only because its table was dropped before the dump.
 */
static bool weigh_failure(CareJob *care_job, Outcome outcome, const Error *cause, Error *error)
{
    Database *database = care_job->care->database;
    Differences *found = &care_job->check.found;
    bool importing = text_is(care_job->job.activity, "statistics");
    Difference refusal = {
        .class = care_job->checking ? care_job->check.class : facts_find(FACTS_OF_COLUMNS),
        .unsurveyed = true};

    differences_free(found);
    error_set(error, "could not %s database \"%s\": %s",
              importing ? "import statistics into" : "verify", database->name,
              buf_text(&cause->message));
    if (outcome != OUTCOME_FAILED || !(care_job->checking || database->engine->live))
        return false;
    error_copy(&refusal.error, error);
    vec_push(found, refusal);
    return weigh(database, found, error);
}

static void on_done(Job *job, Outcome outcome, const Error *cause)
{
    CareJob *care_job = container_of(job, CareJob, job);
    Aftercare *care = care_job->care;
    Error error = {0};
    bool ok = !care_job->checking || check_end(&care_job->check, &error);

    if (care->statistics.failed)
        ok = error_set(&error, "could not read file \"%s\"", care->survey.path);
    ok = ok && (outcome == OUTCOME_OK ? weigh(care->database, &care_job->check.found, &error)
                                      : weigh_failure(care_job, outcome, cause, &error));
    differences_free(&care_job->check.found);
    free(care_job);
    care->running--;
    if (ok)
        care->progress(care);
    else
        engine_fail(care->database->engine, &error);
    error_clear(&error);
}

/* The row's section and table, with the tab that ends them. */
static Span table_of(Span row)
{
    const char *end = row.length > 2 ? memchr(row.start + 2, '\t', row.length - 2) : NULL;

    return (Span){row.start, end ? (size_t)(end - row.start) + 1 : row.length};
}

/* An import locks the table, also for an index, so a table's rows stay in one job. */
static void fill_import(Aftercare *care, CareJob *care_job)
{
    SurveyCursor *cursor = &care->statistics;
    Buf rows = {0};
    size_t last_row = 0;

    for (; cursor->row.start != NULL; survey_advance(cursor)) {
        Span table = table_of(cursor->row);

        if (rows.length >= IMPORT_BYTES &&
            strncmp(rows.data + last_row, table.start, table.length) != 0)
            break;
        last_row = rows.length;
        buf_add_span(&rows, cursor->row);
        buf_add_char(&rows, '\n');
    }

    /* A rehearsal only times the import: a stage must hold no statistics that the upgrade lacks. */
    buf_add_text(&care_job->job.sql, "BEGIN;");
    if (rows.length > 0)
        statistics_import(care->survey.scope.old_version, sections[care->stage], buf_span(&rows),
                          &care_job->job.sql);
    buf_add_text(&care_job->job.sql, care->database->engine->live ? "ROLLBACK" : "COMMIT");
    buf_free(&rows);
    care_job->job.activity = "statistics";
    care_job->job.setup = care->import_session.data;
    care_job->job.weight = IMPORT_WEIGHT;
    skip_finished_sections(care);
}

/*
 * pg_upgrade analyzed the catalogs while they were empty, and its own listing of the relations
 * may go quadratic on those statistics.  A small sample cures that.  The checkpoint is for the
 * check of sequence values, which reads their files.
 */
static void fill_prepare(Aftercare *care, CareJob *care_job)
{
    Buf *sql = &care_job->job.sql;

    buf_add_span(sql, buf_span(&care->epilogue));
    if (care->survey.sections['r'].rows >= LARGE_SURVEY / 5)
        buf_add_text(sql, "SET LOCAL default_statistics_target = 10; ANALYZE pg_catalog.pg_class,"
                          " pg_catalog.pg_namespace, pg_catalog.pg_index;\n");
    if (care->survey.sections['s'].rows > 0)
        buf_add_text(sql, "CHECKPOINT;\n");

    care_job->job.setup = care->verify_session.data;
    care->stage++;
}

static void on_fact(Job *job, Span row)
{
    check_row(&container_of(job, CareJob, job)->check, row);
}

/* A check that only looks for the old cluster's rows cannot fail if there are none. */
static bool is_vacuous(const Aftercare *care, const FactClass *class)
{
    if (care->survey.scope.none)
        return class->comparison != COMPARE_INVARIANT;
    return class->comparison == COMPARE_SUBSET &&
           care->survey.sections[(unsigned char)class->tag].rows == 0;
}

static void fill_check(Aftercare *care, CareJob *care_job)
{
    const Engine *engine = care->database->engine;

    /* The last classes are invariants, which are never vacuous. */
    while (is_vacuous(care, &fact_classes[care->next_class]))
        care->next_class++;

    const FactClass *class = &fact_classes[care->next_class++];
    check_begin(&care_job->check, class, &care->survey,
                engine->live || engine->report->settings.verify == VERIFY_WARN ? SIZE_MAX : 1);
    facts_query(class, &care->survey.scope, &care_job->job.sql);
    care_job->checking = true;
    care_job->job.setup = care->verify_session.data;
    care_job->job.row = on_fact;
    if (care->next_class == fact_class_count)
        care->stage++;
}

Job *aftercare_next(Aftercare *care)
{
    CareJob *care_job = mem_alloc(1, sizeof(*care_job));
    DatabaseReport *report = care->database->report;
    double now = report_now(care->database->engine->report);

    care_job->care = care;
    care_job->job =
        (Job){.activity = "verification", .database = care->database->name, .done = on_done};
    care->running++;
    if (care->stage < CARE_PREPARE) {
        if (report->statistics.start == 0)
            report->statistics.start = now;
        fill_import(care, care_job);
    } else if (care->stage == CARE_PREPARE) {
        report->statistics.end = report->statistics.start > 0 ? now : 0;
        report->verify.start = now;
        fill_prepare(care, care_job);
    } else {
        fill_check(care, care_job);
    }
    return &care_job->job;
}
