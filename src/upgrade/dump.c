#include "upgrade/dump.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "archive/reader.h"
#include "base/copy_text.h"
#include "base/file.h"
#include "shortcut/statistics.h"
#include "upgrade/census.h"
#include "upgrade/server.h"
#include "upgrade/survey.h"

/* Beyond this, parsed archives that wait for their restore are dropped and later read again. */
#define KEPT_BYTES_LIMIT ((uint64_t)16 * 1024 * 1024)

#define ERROR_TAIL 2000

typedef enum DumpStage {
    AT_PROBE,
    AT_PROBING,
    AT_READY,
} DumpStage;

typedef struct Dump {
    Source source;
    Database *database;
    DumpStage at;
    bool surveying; /* or has been */
    bool archiving;
    Args arguments;
    bool own_statistics;
    FactScope scope;

    Job query; /* the probe, then the survey */
    uint64_t locks_needed;
    uint64_t lock_slots;
    SurveyWriter survey;
    Error survey_error; /* of creating its file */

    Job child;
    Process *process;
    int fd;
    ArchiveReader reader;
    Buf complaints; /* the end of pg_dump's stderr */
} Dump;

static const char probe[] =
    "SET ROLE NONE; COPY (SELECT current_setting('server_version_num'), " SERVER_DUMP_LOCKS_SQL
    ", current_setting('max_locks_per_transaction'), " SERVER_LOCK_SLOTS_SQL
    ", current_setting('data_directory')) TO STDOUT";

static Engine *engine_of(const Dump *dump)
{
    return dump->database->engine;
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

    server_lock_setting(engine_of(dump)->old_version,
                        MAX_OF(dump->locks_needed, census_all_locks(engine_of(dump)->old_datadir)),
                        engine_of(dump)->old_locks_per_slot, &setting);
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
        dump_free(database);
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
    if (engine->report->settings.verify == VERIFY_WARN && !dump->scope.none) {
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

static void on_probe_row(Job *job, Span row)
{
    Dump *dump = container_of(job, Dump, query);
    Engine *engine = engine_of(dump);
    uint64_t version = 0;
    uint64_t *const numbers[] = {&version, &dump->locks_needed, &engine->old_locks_per_slot,
                                 &dump->lock_slots};
    Span field;

    for (size_t i = 0; i < lengthof(numbers); i++)
        if (!span_split(&row, '\t', &field) || !span_to_uint(field, INT32_MAX, numbers[i]))
            return;
    engine->old_version = (int)version;
    if (engine->old_datadir == NULL && row.start != NULL)
        engine->old_datadir = copy_text_value(&engine->arena, row);
}

static void on_probe_done(Job *job, Outcome outcome, const Error *cause)
{
    Dump *dump = container_of(job, Dump, query);
    uint64_t capacity = engine_of(dump)->old_locks_per_slot * dump->lock_slots;
    Error error = {0};

    if (outcome != OUTCOME_OK) {
        blame_query(dump, cause, &error);
        fail(dump, &error);
    } else if (engine_of(dump)->wrapped && dump->locks_needed > capacity) {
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
    int version = dump->scope.old_version;

    /* Statistics print under pg_dump's settings, which leave the rest to the database. */
    if (dump->own_statistics) {
        buf_add_text(
            sql, "SET ROLE NONE; SET temp_file_limit = -1;"
                 "SET DateStyle = ISO; SET IntervalStyle = postgres;"
                 "SET extra_float_digits = 3; SET quote_all_identifiers = on;"
                 "SET enable_nestloop = off; SET enable_mergejoin = off; SET work_mem = '64MB';\n");
        buf_add_text(sql, version >= 110000 ? "SET jit = off;\n" : "");
        statistics_export(version, facts_dumped_relations, sql);
    }
    facts_session(version, sql);
    for (size_t i = 0; i < fact_class_count && !dump->scope.none; i++)
        if (fact_classes[i].comparison != COMPARE_INVARIANT)
            facts_query(&fact_classes[i], &dump->scope, sql);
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
    } else if (engine_of(dump)->keep_archives) {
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

    if (engine->keep_archives && reader_finish(&dump->reader) == READ_DONE &&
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
    bool may_archive = !dump->archiving && (!engine_of(dump)->live || dump->database->surveyed);

    return dump->at != AT_PROBING && (!dump->surveying || may_archive) ? DEMAND_MUCH : DEMAND_NONE;
}

static Job *query_job(Dump *dump, void (*row)(Job *, Span),
                      void (*done)(Job *, Outcome, const Error *))
{
    dump->query = (Job){.activity = "survey",
                        .database = dump->database->name,
                        .setup = connection_plain_session,
                        .row = row,
                        .done = done};
    return &dump->query;
}

static Job *survey_job(Dump *dump)
{
    Database *database = dump->database;
    Job *job = query_job(dump, on_survey_row, on_survey_done);

    database->report->survey.start = report_now(database->engine->report);
    dump->scope.old_version = database->engine->old_version;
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
    if (dump->at == AT_PROBE && engine_of(dump)->old_version != 0 && !engine_of(dump)->wrapped)
        dump->at = AT_READY;
    if (dump->at == AT_PROBE) {
        dump->at = AT_PROBING;
        buf_add_text(&query_job(dump, on_probe_row, on_probe_done)->sql, probe);
        return &dump->query;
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

void dump_prepare(Database *database, const Call *call)
{
    Engine *engine = database->engine;
    Dump *dump = mem_alloc(1, sizeof(*dump));
    char *const *given = call->arguments.items;

    database->dump = dump;
    dump->database = database;
    dump->fd = -1;
    dump->source = (Source){.endpoint = &engine->old_server,
                            .priority = engine_priority(database, true),
                            .demand = demand,
                            .next = next};

    /* On a live server the files of sequences lag behind, and may vanish. */
    dump->scope.sequence_values = call->sequence_values && !engine->live;
    dump->own_statistics = call->statistics && engine->report->settings.shortcuts &&
                           engine->major->statistics && call->unknown_option == NULL;
    args_add(&dump->arguments, path_join(&engine->arena, engine->bindir, "pg_dump"));
    for (size_t i = 1; given[i] != NULL; i++) {
        if (text_is(given[i - 1], "--host"))
            args_add(&dump->arguments, engine->old_server.host);
        else if (dump->own_statistics && text_is(given[i], "--statistics"))
            args_add(&dump->arguments, "--no-statistics");
        else if (!text_starts_with(given[i], "--file="))
            args_add(&dump->arguments, given[i]);
    }
}

void dump_start(Database *database)
{
    pool_add(database->engine->pool, &database->dump->source);
}

void dump_interrupt(Database *database)
{
    if (database->dump != NULL)
        process_kill(database->dump->process);
}

void dump_free(Database *database)
{
    Dump *dump = database->dump;

    if (dump == NULL)
        return;
    survey_close(&dump->survey, false, NULL);
    error_clear(&dump->survey_error);
    reader_free(&dump->reader);
    buf_free(&dump->complaints);
    args_free(&dump->arguments);
    free(dump);
    database->dump = NULL;
}
