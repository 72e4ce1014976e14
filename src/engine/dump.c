#include "engine/dump.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/copy_text.h"
#include "base/quote.h"
#include "cluster/relation_count.h"
#include "engine/stage_question.h"
#include "engine/stock_dump.h"
#include "plan/session.h"
#include "preflight/untransferred.h"
#include "server/locks.h"
#include "shortcut/statistics.h"
#include "verify/survey.h"

typedef enum DumpPhase {
    AT_PROBE,
    AT_QUESTION,
    AT_READY,
} DumpPhase;

typedef struct Dump {
    Task task;
    Source source;
    Database *database;
    DumpRequest request;
    Args arguments;
    bool own_statistics;
    FactScope scope;

    bool early;     /* pg_upgrade has not asked for it yet */
    bool discarded; /* what has been done so far does not count */

    DumpPhase at;
    bool surveying; /* or has been */
    bool archiving;

    Job query; /* the probe, then the survey */
    uint64_t locks_needed;
    LockTable lock_table;
    StageQuestion question;
    SurveyWriter survey;
    Error survey_error; /* of creating its file, or for rows that would be lost */
    StockDump stock;
} Dump;

static Engine *engine_of(const Dump *dump)
{
    return dump->database->engine;
}

static Dump *dump_of(const Database *database)
{
    return container_of(database->dump, Dump, task);
}

static void interrupt(Task *task)
{
    stock_dump_interrupt(&container_of(task, Dump, task)->stock);
}

static void release_work(Dump *dump)
{
    stage_question_free(&dump->question);
    survey_close(&dump->survey, false, NULL);
    error_clear(&dump->survey_error);
    stock_dump_free(&dump->stock);
}

static void release(Task *task)
{
    Dump *dump = container_of(task, Dump, task);

    dump->database->dump = NULL;
    release_work(dump);
    request_free_dump(&dump->request);
    args_free(&dump->arguments);
    free(dump);
}

static void discard(Dump *dump)
{
    Database *database = dump->database;

    dump->discarded = true;
    stock_dump_interrupt(&dump->stock);
    if (database->archive != NULL)
        database->engine->kept_bytes -= database->archive->toc_size;
    archive_free(database->archive);
    database->archive = NULL;
    database->archived = database->surveyed = database->unchanged = false;
    database->report->dump = database->report->survey = (Interval){0};
}

/* The caller must wait until no job of the discarded work is running. */
static void begin_again(Dump *dump)
{
    discard(dump);
    release_work(dump);
    dump->at = AT_PROBE;
    dump->discarded = dump->surveying = dump->archiving = false;
    dump->lock_table = (LockTable){0};
}

static void fail(Dump *dump, Error *error)
{
    if (dump->early || dump->discarded)
        discard(dump);
    else
        engine_fail(engine_of(dump), error);
    error_clear(error);
}

/* The hint covers all databases, since others are dumped at the same time and may be larger. */
static void hint_locks(const Dump *dump, Error *error)
{
    Buf setting = {0};

    locks_add_setting(
        engine_of(dump)->old_locks.major,
        MAX_OF(dump->locks_needed, relation_counts_all_locks(engine_of(dump)->old_datadir)),
        engine_of(dump)->old_locks.per_slot, &setting);
    error_hint(error,
               "Run pg_upgrade again with -o \"%s\", or with a directory made by "
               "\"pg_hoist wrap -b\" for -b.",
               setting.data);
    buf_free(&setting);
}

static void finish_if_done(Dump *dump)
{
    Database *database = dump->database;
    Engine *engine = database->engine;

    pool_wake(engine->pool);
    if (dump->discarded) {
        discard(dump);
    } else if (!dump->early && database->surveyed &&
               (database->archived || (database->unchanged && database->restored))) {
        pool_remove(engine->pool, &dump->source);
        release(&dump->task);
        if (engine->dumped != NULL)
            engine->dumped(engine, database);
    }
}

static void blame_query(const Dump *dump, const Error *cause, Error *error)
{
    error_set(error, "could not survey database \"%s\" in the old cluster: %s",
              dump->database->name, buf_text(&cause->message));
}

/* Under --verify=warn the survey is made again without its facts. */
static void on_survey_refused(Dump *dump, const Error *cause)
{
    const Engine *engine = engine_of(dump);
    Difference refusal = {0};

    blame_query(dump, cause, &refusal.error);
    if (engine->settings->verify == VERIFY_WARN && !dump->scope.none && !dump->early &&
        !dump->discarded) {
        error_detail(&refusal.error, "It is not compared with the new one.");
        engine_warn_of(dump->database, &(Differences){.items = &refusal, .count = 1});
        error_clear(&refusal.error);
        survey_close(&dump->survey, false, NULL);
        dump->scope.none = true;
        dump->surveying = false;
        return;
    }
    if (dump->scope.none)
        error_hint(&refusal.error, "With --no-shortcuts, pg_dump reads the statistics instead.");
    else
        engine_hint_verify(engine, &refusal.error);
    fail(dump, &refusal.error);
}

/* Rows of a name and a value, the version first. */
static void write_probe(Buf *sql)
{
    buf_add_text(sql,
                 "SET ROLE NONE; COPY (VALUES ('version', current_setting('server_version_num')),"
                 " ('datadir', current_setting('data_directory')),"
                 " ('needed', concat(" LOCKS_OF_DUMP_SQL "))) TO STDOUT; COPY (");
    locks_add_query(sql);
    buf_add_text(sql, ") TO STDOUT");
}

static void on_probe_row(Job *job, Span row)
{
    Dump *dump = container_of(job, Dump, query);
    Engine *engine = engine_of(dump);
    uint64_t number;
    Span name;

    if (!span_split(&row, '\t', &name) || row.start == NULL)
        return;
    if (span_is(name, "datadir") && engine->old_datadir == NULL)
        engine->old_datadir = copy_text_value(&engine->arena, row);
    else if (span_is(name, "version") && span_to_uint(row, INT32_MAX, &number))
        dump->lock_table.major = major_of_version((int)number);
    else if (span_is(name, "needed") && span_to_uint(row, INT32_MAX, &number))
        dump->locks_needed = number;
    else
        locks_note(&dump->lock_table, name, row);
}

/*
 * The dump may be put off only in a pipeline, since only there does the old server stay up for it.
 */
static void end_probe(Dump *dump)
{
    const Engine *engine = engine_of(dump);

    if (engine->stage != NULL && engine->mode == ENGINE_PIPELINED && engine->settings->shortcuts &&
        !dump->request.unfamiliar)
        stage_question_open(&dump->question, dump->database, dump->request.sequence_values);
    dump->at = AT_QUESTION;
}

static void on_probe_done(Job *job, Outcome outcome, const Error *cause)
{
    Dump *dump = container_of(job, Dump, query);
    uint64_t capacity = locks_capacity(&dump->lock_table);
    Error error = {0};

    engine_of(dump)->old_locks = dump->lock_table;
    if (outcome != OUTCOME_OK) {
        blame_query(dump, cause, &error);
        fail(dump, &error);
    } else if (engine_of(dump)->mode == ENGINE_WRAPPED && dump->locks_needed > capacity) {
        error_set(&error, "the old server's lock table is too small to dump database \"%s\"",
                  dump->database->name);
        error_detail(&error, "The dump takes %" PRIu64 " locks, and there is room for %" PRIu64 ".",
                     dump->locks_needed, capacity);
        hint_locks(dump, &error);
        fail(dump, &error);
    } else {
        end_probe(dump);
    }
}

/* An extension may carry its own rows over, as Citus does. */
static void note_untransferred(Dump *dump, Span row)
{
    const char *fields[4] = {0};
    Arena arena = {0};
    Span field;

    for (size_t i = 0; i < lengthof(fields) && span_split(&row, '\t', &field); i++)
        fields[i] = copy_text_value(&arena, field);
    if (text_is_empty(fields[2]))
        untransferred_explain(dump->database->name, fields[1], fields[2], fields[3],
                              &dump->survey_error);
    arena_free(&arena);
}

static void on_survey_row(Job *job, Span row)
{
    Dump *dump = container_of(job, Dump, query);

    if (row.length > 0 && row.start[0] == UNTRANSFERRED_TAG[0])
        note_untransferred(dump, row);
    else
        survey_add(&dump->survey, row);
}

static void on_survey_done(Job *job, Outcome outcome, const Error *cause)
{
    Dump *dump = container_of(job, Dump, query);
    Error error = {0};

    if (outcome == OUTCOME_FAILED) {
        on_survey_refused(dump, cause);
    } else if (outcome != OUTCOME_OK) {
        blame_query(dump, cause, &error);
        fail(dump, &error);
    } else if (error_is_set(&dump->survey_error)) {
        fail(dump, &dump->survey_error);
    } else if (!survey_close(&dump->survey, true, &error)) {
        fail(dump, &error);
    } else {
        dump->database->surveyed = true;
        dump->database->report->survey.end = report_now(engine_of(dump)->report);
        finish_if_done(dump);
    }
}

/* Only catalogs and the files of sequences are read: even a read of a table may write to it. */
static void write_survey_query(const Dump *dump, Buf *sql)
{
    Major major = dump->scope.old_major;

    if (dump->own_statistics) {
        session_for_statistics(major, sql);
        statistics_export(major, dump->scope.new_major, facts_dumped_relations, sql);
        if (major_has(dump->scope.new_major, FEATURE_EXTENDED_TRANSFER))
            statistics_export_extended(major, facts_dumped_relations, sql);
    }
    session_for_facts(major, sql);

    /* A rehearsal's copy has no rows, so the live server gets this question beforehand. */
    if (!engine_of(dump)->rehearses)
        buf_format(sql, "COPY (%s) TO STDOUT;\n", untransferred_query);
    for (size_t i = 0; i < fact_class_count && !dump->scope.none; i++)
        if (fact_classes[i].comparison != COMPARE_INVARIANT)
            facts_query(&fact_classes[i], &dump->scope, sql);
}

static void on_archived(Job *job, Outcome outcome, const Error *cause)
{
    Dump *dump = container_of(job, Dump, stock.job);
    Error error = {0};

    if (outcome != OUTCOME_OK) {
        error_copy(&error, cause);
        if (strstr(buf_text(&error.detail), "max_locks_per_transaction") != NULL)
            hint_locks(dump, &error);
        fail(dump, &error);
        return;
    }
    stock_dump_keep_archive(&dump->stock);
    dump->database->archived = true;
    dump->database->report->dump.end = report_now(engine_of(dump)->report);
    finish_if_done(dump);
}

/*
 * The dump holds up the restore and the survey does not.  So with few processors, one of which
 * runs pg_upgrade's checks, the survey waits until either is over.
 */
static bool is_survey_due(const Dump *dump)
{
    const Database *database = dump->database;

    return !dump->surveying && (!dump->early || engine_of(dump)->settings->jobs > 2 ||
                                database->archived || database->unchanged);
}

static Demand demand(Source *source)
{
    const Dump *dump = container_of(source, Dump, source);
    const Database *database = dump->database;
    bool may_archive = !dump->archiving && !database->unchanged;

    if (dump->discarded || dump->at != AT_READY)
        return source->running == 0 && !(dump->discarded && dump->early) ? DEMAND_MUCH
                                                                         : DEMAND_NONE;
    return is_survey_due(dump) || may_archive ? DEMAND_MUCH : DEMAND_NONE;
}

static Job *query_job(Dump *dump, void (*row)(Job *, Span),
                      void (*done)(Job *, Outcome, const Error *))
{
    dump->query = (Job){.activity = "survey",
                        .database = dump->database->name,
                        .setup = pool_plain_session,
                        .row = row,
                        .done = done};
    return &dump->query;
}

static Job *survey_job(Dump *dump)
{
    Database *database = dump->database;
    Job *job = query_job(dump, on_survey_row, on_survey_done);

    database->report->survey.start = report_now(database->engine->report);
    dump->scope.old_major = database->engine->old_locks.major;
    job->disconnect = true;
    if (survey_create(&dump->survey, database->survey_path, database->name, &dump->scope,
                      &dump->survey_error))
        write_survey_query(dump, &job->sql);
    return job;
}

static Job *next(Source *source)
{
    Dump *dump = container_of(source, Dump, source);

    if (dump->discarded)
        begin_again(dump);

    /* Only the check of the lock table needs a probe of each database. */
    if (dump->at == AT_PROBE && engine_of(dump)->old_locks.major != 0 &&
        engine_of(dump)->mode != ENGINE_WRAPPED)
        end_probe(dump);
    if (dump->at == AT_PROBE) {
        Job *job = query_job(dump, on_probe_row, on_probe_done);

        write_probe(&job->sql);
        return job;
    }
    if (dump->question.at != QUESTION_ANSWERED)
        return stage_question_next(&dump->question);
    dump->at = AT_READY;
    if (is_survey_due(dump)) {
        dump->surveying = true;
        return survey_job(dump);
    }
    dump->archiving = true;
    return stock_dump_job(&dump->stock, dump->database, &dump->arguments, on_archived);
}

static void take_request(Dump *dump, const DumpRequest *request)
{
    Engine *engine = engine_of(dump);
    Buf conninfo = {0};

    request_free_dump(&dump->request);
    request_copy_dump(&dump->request, request);

    dump->scope.new_major = engine->major;
    dump->scope.sequence_values = request->sequence_values;
    dump->own_statistics =
        !major_has(engine->major, FEATURE_STATISTICS_TRANSFER)
            ? engine->settings->carry_statistics
            : request->statistics && !request->unfamiliar && engine->settings->shortcuts;
    args_free(&dump->arguments);
    engine_client_arguments(engine, "pg_dump", &engine->old_server, &dump->arguments);
    vec_each (option, &request->options)
        args_add(&dump->arguments, dump->own_statistics && text_is(*option, "--statistics")
                                       ? "--no-statistics"
                                       : *option);
    buf_add_text(&conninfo, "dbname=");
    quote_conninfo(&conninfo, dump->database->name);
    buf_add_span(&conninfo, buf_span(&request->connection_tail));
    args_add(&dump->arguments, conninfo.data);
    buf_free(&conninfo);
}

void dump_prepare(Database *database, const DumpRequest *request)
{
    Dump *dump = mem_alloc(1, sizeof(*dump));

    database->dump = &dump->task;
    dump->task = (Task){interrupt, release};
    dump->database = database;
    dump->source = (Source){.endpoint = &database->engine->old_server,
                            .priority = engine_priority(database, true),
                            .demand = demand,
                            .next = next};
    take_request(dump, request);
}

void dump_start(Database *database)
{
    pool_add(database->engine->pool, &dump_of(database)->source);
}

void dump_start_early(Database *database, const DumpRequest *guess)
{
    dump_prepare(database, guess);
    dump_of(database)->early = true;
    dump_start(database);
}

void dump_confirm(Database *database, const DumpRequest *request, bool same_server)
{
    Dump *dump = dump_of(database);

    dump->early = false;
    if (dump->discarded || !same_server || !request_dumps_alike(&dump->request, request)) {
        discard(dump);
        take_request(dump, request);
    }
    finish_if_done(dump);
}

void dump_after_all(Database *database)
{
    database->unchanged = false;
    pool_wake(database->engine->pool);
}

void dump_forgo(Database *database)
{
    finish_if_done(dump_of(database));
}
