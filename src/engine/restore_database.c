#include "engine/restore_database.h"

#include <signal.h>
#include <stdlib.h>

#include "archive/reader.h"
#include "base/copy_text.h"
#include "base/log.h"
#include "engine/catalog_data.h"
#include "engine/post_restore.h"
#include "engine/stock_restore.h"
#include "plan/session.h"
#include "replay/replay.h"
#include "shortcut/not_null.h"
#include "stage/refresh.h"

typedef enum RestorePhase {
    AT_WAITING,
    AT_CREATION,
    AT_REPLAY,
    AT_STOCK,
    AT_POST_RESTORE,
} RestorePhase;

typedef struct Restore {
    Task task;
    Source source;
    Database *database;
    RestorePhase at;
    Arena arena;

    RestoreRequest request;
    bool leads; /* the other databases start when this one is restored */
    StockRestore stock;

    Archive *archive;
    Adoption adoption;
    Buf session;
    Creation creation;
    size_t commands_done;
    const char *current_user;
    Job job; /* of the choice, or of the creation */

    Plan *plan;
    CatalogData *data;
    Replay replay;
    bool post_begun;
    PostRestore post;
} Restore;

static Engine *engine_of(const Restore *restore)
{
    return restore->database->engine;
}

static void fail(Restore *restore, Error *error)
{
    engine_fail(engine_of(restore), error);
    error_clear(error);
}

static void release_plan(Restore *restore)
{
    replay_free(&restore->replay);
    plan_free(restore->plan);
    catalog_data_close(restore->data);
    restore->data = NULL;
    archive_free(restore->archive);
    restore->plan = NULL;
    restore->archive = NULL;
}

static void interrupt(Task *task)
{
    process_kill(container_of(task, Restore, task)->stock.process);
}

static void release(Task *task)
{
    Restore *restore = container_of(task, Restore, task);

    restore->database->restore = NULL;
    request_free_restore(&restore->request);
    release_plan(restore);
    post_restore_free(&restore->post);
    adoption_free(&restore->adoption);
    args_free(&restore->stock.arguments);
    buf_free(&restore->session);
    create_database_free(&restore->creation);
    arena_free(&restore->arena);
    free(restore);
}

static void finish(Restore *restore)
{
    Database *database = restore->database;
    Engine *engine = database->engine;

    database->restored = true;
    database->report->restore.end = report_now(engine->report);
    pool_remove(engine->pool, &restore->source);
    if (restore->leads)
        vec_each (other, &engine->databases)
            if (*other != database)
                restore_database_start(*other, &restore->request);
    release(&restore->task);
    if (engine->restored != NULL)
        engine->restored(engine, database);
}

/* A rehearsal goes on with the other databases. */
static void give_up(Restore *restore, Outcome outcome, const Error *error)
{
    Engine *engine = engine_of(restore);

    if (engine->mode != ENGINE_REHEARSAL || outcome != OUTCOME_FAILED || engine->stopped) {
        engine_fail(engine, error);
        return;
    }
    engine_leave_out(restore->database, error);
    finish(restore);
}

static void on_post_progress(PostRestore *post)
{
    if (!post_restore_is_past(post, POST_VERIFY))
        return;
    post->database->report->verify.end = report_now(post->database->engine->report);
    engine_log(post->database, "restored and verified");
    finish(container_of(post, Restore, post));
}

/* The survey may end after the schema has been restored. */
static Demand post_demand(Restore *restore, PostPhase last)
{
    Error error = {0};

    if (!restore->database->surveyed)
        return DEMAND_NONE;
    if (!restore->post_begun && !post_restore_init(&restore->post, &error)) {
        fail(restore, &error);
        return DEMAND_NONE;
    }
    restore->post_begun = true;
    return post_restore_demand(&restore->post, last);
}

static void on_replay_progress(Replay *replay)
{
    Restore *restore = container_of(replay, Restore, replay);

    if (replay_is_finished(replay)) {
        renderer_epilogue(replay->renderer, &restore->post.epilogue);
        restore->at = AT_POST_RESTORE;
    }
}

static void on_replay_failure(Replay *replay, const Error *error)
{
    engine_fail(engine_of(container_of(replay, Restore, replay)), error);
}

static void on_refusal(Replay *replay, const ArchiveEntry *entry, const Error *error)
{
    engine_leave_out(container_of(replay, Restore, replay)->database, error);
}

static void on_load(Replay *replay, Job *job, const ArchiveEntry *entry)
{
    catalog_data_load(container_of(replay, Restore, replay)->data, job, entry);
}

static void begin_replay(Restore *restore)
{
    Engine *engine = engine_of(restore);
    bool shortcuts = engine->settings->shortcuts;
    Error error = {0};

    if (shortcuts)
        not_null_defer(restore->archive, engine->major);
    if (!catalog_data_open(&restore->data, restore->archive, restore->database->archive_path,
                           engine->loop, engine->pool, &error)) {
        fail(restore, &error);
        return;
    }
    restore->at = AT_REPLAY;
    restore->plan = plan_build(restore->archive, engine->major);
    restore->replay = (Replay){.report = engine->report,
                               .database = restore->database->report,
                               .load = on_load,
                               .progress = on_replay_progress,
                               .failed = on_replay_failure,
                               .refused = engine->mode == ENGINE_REHEARSAL ? on_refusal : NULL};
    replay_init(&restore->replay, restore->plan,
                (RenderOptions){shortcuts, restore->current_user, .marks = true});
    on_replay_progress(&restore->replay);
}

static void on_current_user(Job *job, Span row)
{
    Restore *restore = container_of(job, Restore, job);

    restore->current_user = copy_text_value(&restore->arena, row);
}

static void on_command_done(Job *job, Outcome outcome, const Error *cause)
{
    Restore *restore = container_of(job, Restore, job);
    const CreationCommand *command = &restore->creation.commands.items[restore->commands_done++];
    Error error = {0};

    if (outcome != OUTCOME_OK) {
        replay_blame(&error, restore->database->name, command->entry, command->sql, cause);
        give_up(restore, outcome, &error);
        error_clear(&error);
    } else if (command->then_install &&
               !stage_install(engine_of(restore)->stage, &restore->adoption, &error)) {
        fail(restore, &error);
    } else if (restore->commands_done == restore->creation.commands.count) {
        begin_replay(restore);
    }
}

static void plan_creation(Restore *restore)
{
    restore->creation.archive = restore->archive;
    create_database_plan(&restore->creation);
    session_for_restore(restore->archive, engine_of(restore)->major, &restore->session);
    restore->at = AT_CREATION;
}

static void note_reason(Restore *restore, const char *reason)
{
    restore->database->report->reason = arena_strdup(&engine_of(restore)->report->arena, reason);
}

static void consider_stage(Restore *restore)
{
    Database *database = restore->database;
    const Stage *stage = database->engine->stage;
    Adoption *adoption = &restore->adoption;
    Buf reason = {0};

    restore->creation.adopted =
        stage_judge(stage, database->oid, restore->archive, adoption, &reason);
    if (restore->creation.adopted) {
        database->report->path = "stage";
        refresh_reduce(restore->archive,
                       &(Refresh){&adoption->renumberings, buf_text(&adoption->shared_dependencies),
                                  stage->frozen_xid, stage->oldest_multixact});
    } else {
        note_reason(restore, buf_text(&reason));
        if (!error_is_set(&stage->problem))
            log_line("database \"%s\" is restored the ordinary way, because %s", database->name,
                     buf_text(&reason));
    }
    buf_free(&reason);
}

static void hand_over(Restore *restore, const char *reason)
{
    log_line("database \"%s\" goes to stock pg_restore, because %s", restore->database->name,
             reason);
    restore->database->report->path = "stock";
    note_reason(restore, reason);
    restore->at = AT_STOCK;
    release_plan(restore);
}

static void warn_of_untransferred(const Restore *restore)
{
    const ArchiveEntry *table = drift_find_untransferred(restore->archive, "TABLE");
    Error warning = {0};
    Buf name = {0};

    if (table == NULL)
        return;
    archive_describe(table, &name);
    error_set(&warning, "%s in database \"%s\" will be empty", name.data, restore->database->name);
    error_detail(&warning, "pg_upgrade transfers no table of a schema with that name.");
    report_warn(engine_of(restore)->report, restore->database->name, &warning);
    error_clear(&warning);
    buf_free(&name);
}

/* Decides, before the first statement, who restores the archive. */
static void choose_path(Restore *restore)
{
    Database *database = restore->database;
    ArchiveReader reader = {0};
    ReadStatus status = READ_DONE;
    Error error = {0};

    restore->archive = database->archive;
    database->archive = NULL;
    if (restore->archive != NULL)
        database->engine->kept_bytes -= restore->archive->toc_size;
    else if ((status = reader_read_file(&reader, database->archive_path)) == READ_DONE)
        restore->archive = reader_take(&reader);

    if (status == READ_DAMAGED) {
        error_set(&error, "could not read the dump of database \"%s\": %s", database->name,
                  reader.error.message.data);
        error_detail(&error, "The archive is \"%s\".", database->archive_path);
        fail(restore, &error);
    } else if (status == READ_UNSUPPORTED) {
        hand_over(restore,
                  arena_format(&restore->arena, "of its archive: %s", reader.error.message.data));
    } else {
        const char *reason = plan_refusal(restore->archive);

        database->report->entries = restore->archive->entries.count;
        warn_of_untransferred(restore);
        vec_each (entry, &restore->archive->entries)
            if (entry->has_data && !kind_is_catalog_data(entry))
                reason = "its archive holds data";
        if (restore->request.unknown_option.length > 0)
            reason =
                arena_format(&restore->arena, "of option %s", restore->request.unknown_option.data);
        if (archive_first(restore->archive, "DATABASE") == NULL)
            reason = "its archive does not create it";
        if (reason == NULL && database->engine->stage != NULL)
            consider_stage(restore);
        if (reason == NULL)
            plan_creation(restore);
        else
            hand_over(restore, reason);
    }
    reader_free(&reader);
}

static void on_stock_done(Job *job, Outcome outcome, const Error *error)
{
    Restore *restore = container_of(job, Restore, stock.job);

    if (outcome == OUTCOME_OK)
        restore->at = AT_POST_RESTORE;
    else
        give_up(restore, outcome, error);
}

/* At the plan's pause, the statistics of tables are imported before the replay goes on. */
static Demand replaying_demand(Restore *restore)
{
    if (replay_is_paused(&restore->replay)) {
        Demand demand = post_demand(restore, POST_TABLE_STATISTICS);

        if (!restore->post_begun || !post_restore_is_past(&restore->post, POST_TABLE_STATISTICS))
            return demand;
        schedule_resume(&restore->replay.schedule);
    }
    return replay_demand(&restore->replay);
}

static bool is_ready(const Database *database)
{
    const Stage *stage = database->engine->stage;

    return database->archived && (stage == NULL || stage_is_checked(stage, database->oid));
}

static Demand demand(Source *source)
{
    Restore *restore = container_of(source, Restore, source);

    switch (restore->at) {
    case AT_WAITING:
        return is_ready(restore->database) && source->running == 0 ? DEMAND_SOME : DEMAND_NONE;
    case AT_CREATION:
    case AT_STOCK:
        return source->running == 0 ? DEMAND_SOME : DEMAND_NONE;
    case AT_REPLAY:
        return replaying_demand(restore);
    default:
        return post_demand(restore, POST_VERIFY);
    }
}

static void on_choice_done(Job *job, Outcome outcome, const Error *error)
{
}

/* This takes a slot so that no more archives are in memory than there are slots. */
static void start_choice(Job *job)
{
    Restore *restore = container_of(job, Restore, job);

    restore->database->report->restore.start = report_now(engine_of(restore)->report);
    choose_path(restore);
    pool_job_done(engine_of(restore)->pool, job, OUTCOME_OK, NULL);
}

static Job *next(Source *source)
{
    Restore *restore = container_of(source, Restore, source);
    const CreationCommand *command;

    switch (restore->at) {
    case AT_WAITING:
        restore->job = (Job){.activity = "reading", .start = start_choice, .done = on_choice_done};
        return &restore->job;
    case AT_CREATION:
        command = &restore->creation.commands.items[restore->commands_done];
        restore->job = (Job){.activity = "preparation",
                             .database = command->database,
                             .setup = restore->session.data,
                             .disconnect = command->reconnect,
                             .row = on_current_user,
                             .done = on_command_done};
        buf_add_text(&restore->job.sql, command->sql);
        return &restore->job;
    case AT_STOCK:
        return stock_restore_job(&restore->stock, on_stock_done);
    case AT_REPLAY:
        return replay_is_paused(&restore->replay) ? post_restore_next(&restore->post)
                                                  : replay_next(&restore->replay);
    default:
        return post_restore_next(&restore->post);
    }
}

static void on_notice(Source *source, const char *message)
{
    engine_log(container_of(source, Restore, source)->database, "%s", message);
}

void restore_database_start(Database *database, const RestoreRequest *request)
{
    Engine *engine = database->engine;
    Restore *restore = mem_alloc(1, sizeof(*restore));

    database->restore = &restore->task;
    restore->task = (Task){interrupt, release};
    restore->database = database;
    restore->post = (PostRestore){.database = database, .progress = on_post_progress};
    request_copy_restore(&restore->request, request);

    /* initdb has made template1 and postgres, so each is dropped from a connection to the other. */
    bool is_template = text_is(database->name, "template1");
    restore->creation = (Creation){.database = database->name,
                                   .maintenance_database = is_template ? "postgres" : "template1",
                                   .ask_user = true,
                                   .clean = is_template || text_is(database->name, "postgres")};
    stock_restore_init(&restore->stock, database, request, &restore->creation);
    restore->source = (Source){.endpoint = &engine->new_server,
                               .priority = engine_priority(database, false),
                               .demand = demand,
                               .next = next,
                               .notice = on_notice};
    pool_add(engine->pool, &restore->source);
}

void restore_database_start_all(Engine *engine, const RestoreRequest *request)
{
    vec_each (database, &engine->databases) {
        if (text_is((*database)->name, "template1")) {
            restore_database_start(*database, request);
            container_of((*database)->restore, Restore, task)->leads = true;
        }
    }
}
