#include "engine/dump.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "archive/reader.h"
#include "base/copy_text.h"
#include "base/file.h"
#include "base/quote.h"
#include "cluster/locks.h"
#include "cluster/relation_count.h"
#include "plan/session.h"
#include "shortcut/statistics.h"
#include "verify/survey.h"

/* Beyond this, parsed archives that wait for their restore are dropped and later read again. */
#define KEPT_BYTES_LIMIT ((uint64_t)16 * 1024 * 1024)

#define ERROR_TAIL 2000

typedef enum DumpPhase {
    AT_PROBE,
    AT_PROBING,
    AT_READY,
} DumpPhase;

typedef struct Dump {
    Task task;
    Source source;
    Database *database;
    DumpPhase at;
    bool surveying; /* or has been */
    bool archiving;
    Args arguments;
    bool own_statistics;
    FactScope scope;

    Job query; /* the probe, then the survey */
    uint64_t locks_needed;
    LockTable lock_table;
    SurveyWriter survey;
    Error survey_error; /* of creating its file */

    Job child;
    Process *process;
    int fd;
    ArchiveReader reader;
    Buf complaints; /* the end of pg_dump's stderr */
} Dump;

static Engine *engine_of(const Dump *dump)
{
    return dump->database->engine;
}

static void interrupt(Task *task)
{
    process_kill(container_of(task, Dump, task)->process);
}

static void release(Task *task)
{
    Dump *dump = container_of(task, Dump, task);

    dump->database->dump = NULL;
    survey_close(&dump->survey, false, NULL);
    error_clear(&dump->survey_error);
    reader_free(&dump->reader);
    buf_free(&dump->complaints);
    args_free(&dump->arguments);
    free(dump);
}

static void fail(Dump *dump, Error *error)
{
    engine_fail(engine_of(dump), error);
    error_clear(error);
}

/* Other databases are dumped at the same time, and this one may be the smallest. */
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
    if (database->archived && database->surveyed) {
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
    if (engine->settings->verify == VERIFY_WARN && !dump->scope.none) {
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
        dump->at = AT_READY;
    }
}

static void on_survey_row(Job *job, Span row)
{
    survey_add(&container_of(job, Dump, query)->survey, row);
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
        statistics_export(major, facts_dumped_relations, sql);
        if (major_has(dump->scope.new_major, FEATURE_EXTENDED_TRANSFER))
            statistics_export_extended(major, facts_dumped_relations, sql);
    }
    session_for_facts(major, sql);
    for (size_t i = 0; i < fact_class_count && !dump->scope.none; i++)
        if (fact_classes[i].comparison != COMPARE_INVARIANT)
            facts_query(&fact_classes[i], &dump->scope, sql);
}

/* Whether this process will restore what it dumps while other dumps still run. */
static bool keeps_archives(const Engine *engine)
{
    return engine->mode == ENGINE_PIPELINED || engine->mode == ENGINE_REHEARSAL;
}

static void on_archive_bytes(void *context, Span bytes)
{
    Dump *dump = context;
    Error error = {0};

    if (engine_of(dump)->stopped)
        return;
    if (!file_write_all(dump->fd, bytes.start, bytes.length)) {
        error_file(&error, "write file", dump->database->archive_path);
        fail(dump, &error);
    } else if (keeps_archives(engine_of(dump))) {
        reader_feed(&dump->reader, bytes.start, bytes.length);
    }
}

static void on_complaint(void *context, Span bytes)
{
    Dump *dump = context;

    file_append(dump->database->log_path, bytes);
    buf_add_span(&dump->complaints, bytes);
    if (dump->complaints.length > ERROR_TAIL)
        buf_drop_front(&dump->complaints, dump->complaints.length - ERROR_TAIL);
}

/* Whatever is not kept here, a damaged archive included, is read again by the restore. */
static void keep_archive(Dump *dump)
{
    Database *database = dump->database;
    Engine *engine = database->engine;

    if (keeps_archives(engine) && reader_finish(&dump->reader) == READ_DONE &&
        engine->kept_bytes < KEPT_BYTES_LIMIT) {
        database->archive = reader_take(&dump->reader);
        engine->kept_bytes += database->archive->toc_size;
    }
    reader_free(&dump->reader);
}

static void on_child_done(Job *job, Outcome outcome, const Error *error)
{
    Dump *dump = container_of(job, Dump, child);

    if (outcome != OUTCOME_OK) {
        engine_fail(engine_of(dump), error);
        return;
    }
    keep_archive(dump);
    dump->database->archived = true;
    dump->database->report->dump.end = report_now(engine_of(dump)->report);
    finish_if_done(dump);
}

static void end_child(Dump *dump, Error *error)
{
    if (dump->fd >= 0 && close(dump->fd) != 0 && !error_is_set(error))
        error_file(error, "write file", dump->database->archive_path);
    dump->fd = -1;
    pool_job_done(engine_of(dump)->pool, &dump->child,
                  error_is_set(error) ? OUTCOME_FAILED : OUTCOME_OK, error);
    error_clear(error);
}

/* pg_dump can fail after it has written all that the archive announced, so its status rules. */
static void on_child_exit(void *context, int status)
{
    Dump *dump = context;
    Error error = {0};

    dump->process = NULL;
    if (status != 0) {
        process_error(&error, "pg_dump", status);
        error_set(&error, "could not dump database \"%s\": %s", dump->database->name,
                  error.message.data);
        if (dump->complaints.length > 0)
            error_detail(&error, "%s", dump->complaints.data);
        if (strstr(buf_text(&dump->complaints), "max_locks_per_transaction") != NULL)
            hint_locks(dump, &error);
    }
    end_child(dump, &error);
}

static void start_child(Job *job)
{
    Dump *dump = container_of(job, Dump, child);
    Database *database = dump->database;
    Engine *engine = database->engine;
    Args environment = {0};
    Error error = {0};

    database->report->dump.start = report_now(engine->report);
    engine_environment(&engine->old_server, &environment);
    dump->fd = open(database->archive_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (dump->fd < 0)
        error_file(&error, "create file", database->archive_path);
    else
        dump->process = process_start(engine->loop,
                                      &(ProcessSpec){.arguments = dump->arguments.items,
                                                     .environment = environment.items,
                                                     .output = on_archive_bytes,
                                                     .errors = on_complaint,
                                                     .exited = on_child_exit,
                                                     .context = dump,
                                                     .watcher = engine->watcher},
                                      &error);
    args_free(&environment);
    if (dump->process == NULL)
        end_child(dump, &error);
}

/* On a live server the survey comes first, so that verify_confirm() can tell what changed. */
static Demand demand(Source *source)
{
    const Dump *dump = container_of(source, Dump, source);
    bool may_archive =
        !dump->archiving && (!engine_is_live(engine_of(dump)) || dump->database->surveyed);

    return dump->at != AT_PROBING && (!dump->surveying || may_archive) ? DEMAND_MUCH : DEMAND_NONE;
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

    /* Only the check of the lock table needs a probe of each database. */
    if (dump->at == AT_PROBE && engine_of(dump)->old_locks.major != 0 &&
        engine_of(dump)->mode != ENGINE_WRAPPED)
        dump->at = AT_READY;
    if (dump->at == AT_PROBE) {
        dump->at = AT_PROBING;
        Job *job = query_job(dump, on_probe_row, on_probe_done);

        write_probe(&job->sql);
        return job;
    }
    if (!dump->surveying) {
        dump->surveying = true;
        return survey_job(dump);
    }
    dump->archiving = true;
    dump->child = (Job){.activity = "pg_dump",
                        .database = dump->database->name,
                        .start = start_child,
                        .done = on_child_done};
    return &dump->child;
}

void dump_prepare(Database *database, const DumpRequest *request)
{
    Engine *engine = database->engine;
    Dump *dump = mem_alloc(1, sizeof(*dump));
    Buf conninfo = {0};

    database->dump = &dump->task;
    dump->task = (Task){interrupt, release};
    dump->database = database;
    dump->fd = -1;
    dump->source = (Source){.endpoint = &engine->old_server,
                            .priority = engine_priority(database, true),
                            .demand = demand,
                            .next = next};

    /* On a live server the files of sequences lag behind, and may vanish. */
    dump->scope.new_major = engine->major;
    dump->scope.sequence_values = request->sequence_values && !engine_is_live(engine);
    dump->own_statistics = request->statistics && !request->unfamiliar &&
                           (engine->settings->shortcuts || engine_is_live(engine));
    engine_client_arguments(engine, "pg_dump", &engine->old_server, &dump->arguments);
    vec_each (option, &request->options)
        args_add(&dump->arguments, dump->own_statistics && text_is(*option, "--statistics")
                                       ? "--no-statistics"
                                       : *option);
    buf_add_text(&conninfo, "dbname=");
    quote_conninfo(&conninfo, database->name);
    buf_add_span(&conninfo, buf_span(&request->connection_tail));
    args_add(&dump->arguments, conninfo.data);
    buf_free(&conninfo);
}

void dump_start(Database *database)
{
    pool_add(database->engine->pool, &container_of(database->dump, Dump, task)->source);
}
