#include "engine/restore_database.h"

#include <stdlib.h>

#include "base/copy_text.h"
#include "engine/catalog_data.h"
#include "engine/choice.h"
#include "engine/dump.h"
#include "engine/post_restore.h"
#include "engine/stock_restore.h"
#include "plan/session.h"
#include "replay/replay.h"
#include "shortcut/early_edits.h"
#include "stage/install.h"

typedef enum RestorePhase {
    AT_WAITING,
    AT_CREATION,
    AT_REPLAY,
    AT_STOCK,
    AT_POST_RESTORE,
    AT_GIVING_UP_STAGE, /* until the running jobs have ended */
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

    Choice choice;
    bool exists; /* there is a database of its name to drop */
    Buf session;
    Creation creation;
    size_t commands_done;
    const char *current_user;
    Job job; /* of the choice, or of the creation */

    Plan *plan;
    Buf earlier_setup; /* the pool knows a setup by its address, which must not be used again */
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
    restore->plan = NULL;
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
    choice_free(&restore->choice);
    buf_free(&restore->earlier_setup);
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
    if (database->unchanged)
        dump_forgo(database);
    if (engine->restored != NULL)
        engine->restored(engine, database);
}

/*
 * If a staged database cannot be used, the run goes on: the database is dropped and restored
 * without the stage.  A failure while catalog data is loaded is final, since that data is the same
 * on either path and threads may still be reading it.
 */
static bool gives_up_stage(Restore *restore, const Error *error)
{
    Database *database = restore->database;

    if (restore->choice.path != PATH_STAGE || database->engine->stopped ||
        (restore->at == AT_REPLAY && restore->data != NULL))
        return false;
    if (restore->at == AT_GIVING_UP_STAGE)
        return true;

    Span cause = buf_span(&error->message);
    Span first_line = cause;
    span_split(&cause, '\n', &first_line);
    engine_log(database, "%s\n%s", buf_text(&error->message), buf_text(&error->detail));
    choice_tell_unstaged(database, arena_format(&restore->arena, "%s failed: %.*s",
                                                restore->choice.reuse.patch.entries
                                                    ? "applying its schema changes"
                                                    : "using its staged copy",
                                                SPAN_ARGS(first_line)));
    database->unstaged = true;
    if (database->unchanged)
        dump_after_all(database);
    restore->at = AT_GIVING_UP_STAGE;
    return true;
}

/* A rehearsal goes on with the other databases. */
static void give_up(Restore *restore, Outcome outcome, const Error *error)
{
    Engine *engine = engine_of(restore);

    if (gives_up_stage(restore, error))
        return;
    if (!engine->rehearses || outcome != OUTCOME_FAILED || engine->stopped) {
        engine_fail(engine, error);
        return;
    }
    engine_leave_out(restore->database, error);
    finish(restore);
}

static void on_post_progress(PostRestore *post)
{
    Restore *restore = container_of(post, Restore, post);

    if (restore->at == AT_GIVING_UP_STAGE || !post_restore_is_past(post, POST_VERIFY))
        return;
    post->database->report->verify.end = report_now(post->database->engine->report);
    engine_log(post->database, "restored and verified");
    finish(restore);
}

static void on_post_failure(PostRestore *post, const Error *error)
{
    give_up(container_of(post, Restore, post), OUTCOME_LOST, error);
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

    if (restore->at == AT_REPLAY && replay_is_finished(replay) &&
        restore->plan->archive != restore->choice.reuse.changes) {
        renderer_epilogue(replay->renderer, &restore->post.epilogue);
        restore->at = AT_POST_RESTORE;
    }
}

static void on_replay_failure(Replay *replay, const Error *error)
{
    give_up(container_of(replay, Restore, replay), OUTCOME_LOST, error);
}

static void on_refusal(Replay *replay, const ArchiveEntry *entry, const Error *error)
{
    engine_leave_out(container_of(replay, Restore, replay)->database, error);
}

static void on_load(Replay *replay, Job *job, const ArchiveEntry *entry)
{
    catalog_data_load(container_of(replay, Restore, replay)->data, job, entry);
}

/* The shortcuts assume that the archive lists the whole database, so a patch runs without them. */
static void begin_replay(Restore *restore, Archive *archive)
{
    Engine *engine = engine_of(restore);
    bool serial = archive == restore->choice.reuse.changes;
    bool shortcuts = engine->settings->shortcuts && !serial;
    Error error = {0};

    if (shortcuts)
        early_edits_apply(archive, engine->major);
    if (!catalog_data_open(&restore->data, archive, restore->database->archive_path, engine->loop,
                           engine->pool, &error)) {
        fail(restore, &error);
        return;
    }
    restore->at = AT_REPLAY;
    restore->plan = (serial ? plan_build_serial : plan_build)(archive, engine->major);
    restore->replay = (Replay){.report = engine->report,
                               .database = restore->database->report,
                               .load = on_load,
                               .progress = on_replay_progress,
                               .failed = on_replay_failure,
                               .refused = restore->post.lenient ? on_refusal : NULL};
    replay_init(&restore->replay, restore->plan,
                (RenderOptions){shortcuts, restore->current_user, .marks = true});
    on_replay_progress(&restore->replay);
}

static void go_on_to_values(Restore *restore)
{
    renderer_epilogue(restore->replay.renderer, &restore->post.epilogue);
    restore->earlier_setup = restore->replay.setup;
    restore->replay.setup = (Buf){0};
    release_plan(restore);
    begin_replay(restore, restore->choice.reuse.values);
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
    Choice *choice = &restore->choice;
    Error error = {0};

    if (command->then_install)
        restore->exists = outcome == OUTCOME_OK;
    if (outcome != OUTCOME_OK)
        replay_blame(&error, restore->database->name, command->entry, command->sql, cause);
    else if (command->then_install)
        (void)!install_database(engine_of(restore)->stage, &choice->reuse, &error);

    if (error_is_set(&error))
        give_up(restore, outcome, &error);
    else if (restore->commands_done == restore->creation.commands.count)
        begin_replay(restore, choice->path == PATH_STAGE ? choice->reuse.changes : choice->archive);
    error_clear(&error);
}

/*
 * A patched database is verified strictly even under --verify=warn, because a difference there may
 * be a real fault of the patch.
 */
static void plan_creation(Restore *restore)
{
    const Reuse *reuse = &restore->choice.reuse;
    const Engine *engine = engine_of(restore);
    Creation *creation = &restore->creation;

    creation->reused = restore->choice.path == PATH_STAGE;
    creation->archive = creation->reused ? reuse->values : restore->choice.archive;
    creation->staged_row = buf_text(&reuse->database_row);
    creation->oid = restore->database->oid;
    create_database_plan(creation);
    session_for_restore(creation->archive, engine->major, &restore->session);
    restore->post.only_tables = reuse->keeps_statistics ? &reuse->patch.redone : NULL;
    restore->post.strict = reuse->patch.entries > 0;
    restore->at = AT_CREATION;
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
    if (replay_is_finished(&restore->replay)) {
        go_on_to_values(restore);
        if (restore->at != AT_REPLAY || restore->plan == NULL)
            return DEMAND_NONE;
    }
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

    return (database->archived || database->unchanged) &&
           (stage == NULL || stage_is_checked(stage, database->oid));
}

static Demand demand(Source *source)
{
    Restore *restore = container_of(source, Restore, source);

    switch (restore->at) {
    case AT_WAITING:
        return is_ready(restore->database) && source->running == 0 ? DEMAND_SOME : DEMAND_NONE;
    case AT_CREATION:
    case AT_STOCK:
    case AT_GIVING_UP_STAGE:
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
    Database *database = restore->database;
    Error error = {0};

    if (database->report->restore.start == 0)
        database->report->restore.start = report_now(database->engine->report);
    if (!choice_make(&restore->choice, database, &restore->request, &error)) {
        fail(restore, &error);
    } else if (restore->choice.path == PATH_DUMP_FIRST) {
        choice_free(&restore->choice);
        dump_after_all(database);
    } else if (restore->choice.path == PATH_STOCK) {
        restore->at = AT_STOCK;
    } else {
        plan_creation(restore);
    }

    /* A failure in a staged database is not final, since the database is then restored anew. */
    restore->post.lenient = database->engine->rehearses && restore->choice.path != PATH_STAGE;
    pool_job_done(database->engine->pool, job, OUTCOME_OK, NULL);
}

static void end_at_once(Job *job)
{
    pool_job_done(engine_of(container_of(job, Restore, job))->pool, job, OUTCOME_OK, NULL);
}

static Restore *start(Database *database, const RestoreRequest *request, bool exists);

/* Removing the source closes its connections, which would keep the database from being dropped. */
static void start_again(Job *job, Outcome outcome, const Error *error)
{
    Restore *failed = container_of(job, Restore, job);
    Database *database = failed->database;
    DatabaseReport *report = database->report;
    Restore *fresh = start(database, &failed->request, failed->exists);

    fresh->leads = failed->leads;
    report->tally = (Tally){0};
    report->statistics = report->verify = (Interval){0};
    report->retried_batches = 0;
    pool_remove(database->engine->pool, &failed->source);
    release(&failed->task);
    database->restore = &fresh->task;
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
    case AT_GIVING_UP_STAGE:
        restore->job = (Job){.activity = "preparation", .start = end_at_once, .done = start_again};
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

static Restore *start(Database *database, const RestoreRequest *request, bool exists)
{
    Engine *engine = database->engine;
    Restore *restore = mem_alloc(1, sizeof(*restore));

    database->restore = &restore->task;
    restore->task = (Task){interrupt, release};
    restore->database = database;
    restore->exists = exists;
    restore->post = (PostRestore){
        .database = database, .progress = on_post_progress, .failed = on_post_failure};
    request_copy_restore(&restore->request, request);

    /* template1 and postgres are each dropped from a connection to the other. */
    restore->creation = (Creation){
        .database = database->name,
        .maintenance_database = text_is(database->name, "template1") ? "postgres" : "template1",
        .ask_user = true,
        .clean = exists};
    stock_restore_init(&restore->stock, database, request, &restore->creation);
    restore->source = (Source){.endpoint = &engine->new_server,
                               .priority = engine_priority(database, false),
                               .demand = demand,
                               .next = next,
                               .notice = on_notice};
    pool_add(engine->pool, &restore->source);
    return restore;
}

/* initdb has made template1 and postgres, so they must be dropped first. */
void restore_database_start(Database *database, const RestoreRequest *request)
{
    start(database, request,
          text_is(database->name, "template1") || text_is(database->name, "postgres"));
}

void restore_database_start_all(Engine *engine, const RestoreRequest *request)
{
    vec_each (database, &engine->databases) {
        if (text_is((*database)->name, "template1")) {
            start(*database, request, true)->leads = true;
            return;
        }
    }
    vec_each (database, &engine->databases)
        restore_database_start(*database, request);
}
