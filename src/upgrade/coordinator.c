#include "upgrade/coordinator.h"

#include <pwd.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "cluster/wrapdir.h"
#include "engine/dump.h"
#include "engine/restore_database.h"
#include "server/locks.h"
#include "server/postmaster.h"
#include "server/server_settings.h"
#include "upgrade/new_cluster.h"
#include "upgrade/start_lock.h"
#include "verify/counters.h"

static bool is_pipelined(const Coordinator *coordinator)
{
    return coordinator->engine.mode == ENGINE_PIPELINED;
}

static void fail(Coordinator *coordinator, Error *error)
{
    engine_fail(&coordinator->engine, error);
    error_clear(error);
}

static bool refuse_waiters(Coordinator *coordinator, const Error *error)
{
    bool any = coordinator->waiters.count > 0;

    if (coordinator->failure.length == 0)
        error_render(error, "error", &coordinator->failure);
    vec_each (waiter, &coordinator->waiters)
        channel_reply_exit(waiter->request, 1, coordinator->failure.data);
    coordinator->waiters.count = 0;
    return any;
}

static void on_engine_failed(Engine *engine)
{
    Coordinator *coordinator = container_of(engine, Coordinator, engine);

    coordinator->failed(coordinator->host, &engine->error,
                        refuse_waiters(coordinator, &engine->error));
}

static bool is_all_done(const Coordinator *coordinator)
{
    return coordinator->restores_finished == coordinator->engine.databases.count &&
           coordinator->old_server == OLD_STOPPED;
}

static const char *old_control_file(Coordinator *coordinator)
{
    return record_control(&coordinator->engine.arena, coordinator->context->options->old.datadir,
                          CONTROL_FILE);
}

static bool keep_old_down(Coordinator *coordinator, Error *error)
{
    const RunContext *context = coordinator->context;

    return start_lock_take(context->options->old.datadir, context->record->mark, error) &&
           (text_is(old_control_file(coordinator), coordinator->stopped_control) ||
            start_lock_explain(error));
}

/* The checks that must pass before pg_upgrade may go on to transfer files. */
static bool pass_point_of_no_return(Coordinator *coordinator)
{
    RunContext *context = coordinator->context;
    const RehearsalHooks *rehearsal = coordinator->rehearsal;
    Error error = {0};

    coordinator->restored =
        (rehearsal == NULL ||
         rehearsal->before_transfer(rehearsal->context, &coordinator->engine, &error)) &&
        keep_old_down(coordinator, &error) &&
        counters_check_status(&coordinator->control, context->options->new.datadir, true, &error) &&
        run_context_record(context, RECORD_RESTORED, &error) &&
        channel_retire(context->run_directory, &error);
    if (!coordinator->restored) {
        fail(coordinator, &error);
        return false;
    }
    report_enter_phase(coordinator->engine.report, "transfer");
    return true;
}

static bool may_answer(Coordinator *coordinator, const Waiter *waiter)
{
    const Database *database = waiter->database;

    if (database == NULL)
        return is_pipelined(coordinator) || coordinator->old_server == OLD_STOPPED;
    if (waiter->request->call.type == CALL_DUMP)
        return is_pipelined(coordinator) || (database->archived && database->surveyed);
    if (coordinator->restores_asked < coordinator->engine.databases.count ||
        coordinator->waiters.count > 1)
        return is_pipelined(coordinator) || database->restored;
    return is_all_done(coordinator) && pass_point_of_no_return(coordinator);
}

static void answer_waiters(Coordinator *coordinator)
{
    for (size_t i = 0; i < coordinator->waiters.count;) {
        Waiter waiter = coordinator->waiters.items[i];

        if (may_answer(coordinator, &waiter)) {
            coordinator->waiters.items[i] =
                coordinator->waiters.items[--coordinator->waiters.count];
            channel_reply_exit(waiter.request, 0, "");
            i = 0;
        } else {
            i++;
        }
    }
}

static void on_stopper_output(void *context, Span bytes)
{
    buf_add_span(&((Coordinator *)context)->stopper_output, bytes);
}

static void on_stopper_exit(void *context, int status)
{
    Coordinator *coordinator = context;
    Error error = {0};

    coordinator->stopper = NULL;
    if (status != 0) {
        error_set(&error, "could not stop the old server");
        error_detail(&error, "%s", buf_text(&coordinator->stopper_output));
        fail(coordinator, &error);
    } else if (!counters_check_unmoved(&coordinator->control, &error)) {
        fail(coordinator, &error);
    } else {
        coordinator->old_server = OLD_STOPPED;
        coordinator->stopped_control = old_control_file(coordinator);
        answer_waiters(coordinator);
    }
}

static void stop_old_server_when_unused(Coordinator *coordinator)
{
    Engine *engine = &coordinator->engine;
    Error error = {0};

    if (coordinator->old_server != OLD_STOP_WANTED ||
        coordinator->dumps_finished < engine->databases.count)
        return;
    coordinator->old_server = OLD_STOPPING;
    coordinator->stopper =
        process_start(engine->loop,
                      &(ProcessSpec){.arguments = coordinator->stop_arguments.items,
                                     .output = on_stopper_output,
                                     .exited = on_stopper_exit,
                                     .context = coordinator,
                                     .watcher = engine->watcher},
                      &error);
    if (coordinator->stopper == NULL)
        fail(coordinator, &error);
}

static void on_dumped(Engine *engine, Database *database)
{
    Coordinator *coordinator = container_of(engine, Coordinator, engine);

    coordinator->dumps_finished++;
    stop_old_server_when_unused(coordinator);
    answer_waiters(coordinator);
}

static void on_restored(Engine *engine, Database *database)
{
    Coordinator *coordinator = container_of(engine, Coordinator, engine);

    coordinator->restores_finished++;
    buf_add_span(coordinator->files, buf_span(&database->files));
    buf_free(&database->files);
    answer_waiters(coordinator);
}

static void run_real(const Coordinator *coordinator, Request *request)
{
    const RunContext *context = coordinator->context;
    Args arguments = {0};

    call_real_arguments(&request->call,
                        request->from_old_side ? context->options->old.bindir
                                               : context->options->new.bindir,
                        &arguments);
    channel_reply_exec(request, &arguments);
    args_free(&arguments);
}

/*
 * In a pipeline the old server listens in a directory of its own, and pg_upgrade reaches it
 * through a link.  Once the link is gone, the new server can have the same port and directory.
 */
static bool link_old_socket(const RunContext *context)
{
    char *target =
        mem_format("%s/%s", context->old_socket_directory, path_name(context->old_socket_link));

    mkdir(context->old_socket_directory, 0700);
    run_context_remove_socket_link(context);

    bool linked = symlink(target, context->old_socket_link) == 0;
    free(target);
    return linked;
}

/* A pipelined server is started with huge_pages=off, which the oldest majors do not know. */
static bool prepare_old_start(Coordinator *coordinator, const Call *call, ServerStart *start,
                              Error *error)
{
    const RunContext *context = coordinator->context;
    Major major = datadir_major(context->options->old.datadir);
    bool pipelined = coordinator->settings->pipeline && !call->probing &&
                     major_has(major, FEATURE_HUGE_PAGES) && link_old_socket(context);

    coordinator->engine.mode = pipelined ? ENGINE_PIPELINED : ENGINE_SERIAL;
    coordinator->engine.report->pipelined = pipelined;
    relation_counts_read(&coordinator->counts, context->options->old.datadir);
    *start = (ServerStart){
        .bindir = context->options->old.bindir,
        .major = major,
        .is_old = true,
        .locks = relation_counts_locks(&coordinator->counts, coordinator->settings->jobs),
        .private_socket = pipelined ? context->old_socket_directory : NULL};

    /* A start after a stale pid file comes before pg_upgrade reads these, so the last counts. */
    control_free(&coordinator->control);
    return control_read(&coordinator->control, context->options->old.bindir,
                        context->options->old.datadir, error);
}

static void set_old_server(Coordinator *coordinator, const Endpoint *endpoint, const char *database)
{
    Engine *engine = &coordinator->engine;

    engine_set_old_server(engine, endpoint);
    if (is_pipelined(coordinator)) {
        engine->old_server.password =
            connection_find_password(&engine->arena, &engine->old_server, database);
        engine->old_server.host = coordinator->context->old_socket_directory;
    }
}

static Database *add_database(Coordinator *coordinator, const char *name, uint32_t oid)
{
    Engine *engine = &coordinator->engine;

    *map_slot(&coordinator->by_oid, map_key(&oid)) = (uint32_t)engine->databases.count;

    Database *database = engine_add(engine, name, oid, coordinator->output_directory);
    database->size = relation_counts_bytes(&coordinator->counts, oid);
    return database;
}

static Database *on_early_database(EarlyDumps *early, const char *name, uint32_t oid)
{
    Coordinator *coordinator = container_of(early, Coordinator, early);

    coordinator->early_databases++;
    return add_database(coordinator, name, oid);
}

static void guess_old_server(Coordinator *coordinator, const Call *call)
{
    const RunContext *context = coordinator->context;
    Arena *arena = &coordinator->engine.arena;
    const struct passwd *account = getpwuid(geteuid());
    const char *user = context->options->old.endpoint.user;

    coordinator->output_directory = arena_strdup(arena, call->output_directory);
    set_old_server(coordinator,
                   &(Endpoint){.host = path_directory(arena, context->old_socket_link),
                               .port = arena_format(arena, "%d", context->options->old_port),
                               .user = user || account == NULL ? user : account->pw_name,
                               .options = call->endpoint.options},
                   "template1");
    early_dumps_await_server(&coordinator->early);
}

static void on_start(Coordinator *coordinator, Request *request)
{
    Report *report = coordinator->engine.report;
    size_t jobs = coordinator->settings->jobs;
    const Call *call = &request->call;
    ServerStart start = {
        .bindir = coordinator->context->options->new.bindir,
        .major = coordinator->engine.major,
        .locks = locks_for_restore(relation_counts_locks(&coordinator->counts, jobs), jobs)};
    Args arguments = {0};
    Error error = {0};

    if (request->from_old_side && !prepare_old_start(coordinator, call, &start, &error)) {
        vec_push(&coordinator->waiters, ((Waiter){request, NULL}));
        fail(coordinator, &error);
        return;
    }

    if (start.is_old && is_pipelined(coordinator) && call->output_directory != NULL)
        guess_old_server(coordinator, call);

    /* The first start of the new server only serves pg_upgrade's checks. */
    if (!start.is_old && !coordinator->new_cluster_changed) {
        run_real(coordinator, request);
        return;
    }
    if (call->repeated) {
        server_settings_explain_untuned(start.is_old, &error);
        report_warn(report, NULL, &error);
        error_clear(&error);
    }

    char *own = call_start_arguments(call, &start, &arguments);
    *(start.is_old ? &report->old_server_options : &report->new_server_options) =
        arena_strdup(&report->arena, own);
    free(own);
    (start.untuned ? channel_reply_exec : channel_reply_try)(request, &arguments);
    args_free(&arguments);
}

static void on_stop(Coordinator *coordinator, Request *request)
{
    Engine *engine = &coordinator->engine;
    bool after_dumps = request->call.smart && coordinator->dumps_asked > 0 && !engine->stopped;
    Error error = {0};

    if (request->from_old_side)
        run_context_remove_socket_link(coordinator->context);
    else if (after_dumps)
        coordinator->new_cluster_changed = true;
    if (coordinator->new_cluster_changed)
        run_context_mark_accepted(coordinator->context);
    if (coordinator->new_cluster_changed && coordinator->context->record->step < RECORD_ACCEPTED &&
        !run_context_record(coordinator->context, RECORD_ACCEPTED, &error))
        report_warn(engine->report, NULL, &error);
    error_clear(&error);

    /* pg_upgrade is giving up.  The clean-up stops the server, and copes if that hangs. */
    if (!request->call.smart) {
        channel_reply_exit(request, 0, "");
        return;
    }

    /* A stop after a stale pid file is not put off. */
    if (!request->from_old_side || !after_dumps) {
        run_real(coordinator, request);
        return;
    }
    call_real_arguments(&request->call, coordinator->context->options->old.bindir,
                        &coordinator->stop_arguments);
    coordinator->old_server = OLD_STOP_WANTED;
    report_enter_phase(engine->report, "prepare");
    vec_push(&coordinator->waiters, ((Waiter){request, NULL}));

    if (coordinator->dumps_asked != engine->databases.count) {
        error_set(&error, "pg_upgrade has not asked for a dump of every database");
        fail(coordinator, &error);
        return;
    }

    /* Only now are all databases known, so that the largest can go first. */
    for (size_t i = coordinator->early_databases;
         is_pipelined(coordinator) && i < engine->databases.count; i++)
        dump_start(engine->databases.items[i]);
    stop_old_server_when_unused(coordinator);
}

/* Of some differences between the clusters, pg_upgrade would tell only after the dumps. */
static void begin_dumps(Coordinator *coordinator, const Call *call)
{
    const RunContext *context = coordinator->context;
    Engine *engine = &coordinator->engine;
    Cluster old = context->options->old;
    Error error = {0};

    early_dumps_cancel(&coordinator->early);
    coordinator->guessed_server = text_is(engine->old_server.port, call->endpoint.port) &&
                                  text_is(engine->old_server.user, call->endpoint.user) &&
                                  text_is(engine->old_server.options, call->endpoint.options);
    coordinator->output_directory = arena_strdup(&engine->arena, call->output_directory);
    set_old_server(coordinator, &call->endpoint, call->database);
    old.endpoint = engine->old_server;
    if (!new_cluster_compare(context->options, &old, &error) ||
        !coordinator->reader.read(coordinator->reader.context, &old.endpoint, &error))
        fail(coordinator, &error);
    report_enter_phase(engine->report, NULL);
}

static void on_dump(Coordinator *coordinator, Request *request)
{
    Engine *engine = &coordinator->engine;
    const Call *call = &request->call;

    vec_push(&coordinator->waiters, ((Waiter){request, NULL}));
    if (coordinator->dumps_asked++ == 0)
        begin_dumps(coordinator, call);
    if (engine->stopped)
        return;

    uint32_t early = map_get(&coordinator->by_oid, map_key(&call->oid));
    Database *database = early == MAP_NONE ? add_database(coordinator, call->database, call->oid)
                                           : engine->databases.items[early];
    coordinator->waiters.items[coordinator->waiters.count - 1].database = database;
    if (early != MAP_NONE)
        dump_confirm(database, &call->dump, coordinator->guessed_server);
    else
        dump_prepare(database, &call->dump);
    if (!is_pipelined(coordinator))
        dump_start(database);
}

/* template1 is still as initdb made it, and the roles and tablespaces have been restored. */
static void prepare_stage(Coordinator *coordinator)
{
    Stage *stage = coordinator->engine.stage;

    stage->next_xid = control_next_xid(&coordinator->control);
    stage->next_multixact = control_next_multixact(&coordinator->control);
    stage->keeps_statistics = upgrade_options_keep_statistics(coordinator->context->options);
    stage_read_principals(stage, &coordinator->engine.new_server);
    if (error_is_set(&stage->problem))
        log_line(
            "every database is restored the ordinary way, because stage \"%s\" cannot be used: %s",
            stage->directory, stage->problem.message.data);
}

static void on_stage_checked(void *context)
{
    pool_wake(((Coordinator *)context)->engine.pool);
}

/* No restore may start before the first call: pg_upgrade 18 flushes template0 just before it. */
static void on_restore(Coordinator *coordinator, Request *request)
{
    Engine *engine = &coordinator->engine;
    const Call *call = &request->call;
    uint32_t index = map_get(&coordinator->by_oid, map_key(&call->oid));
    Database *database = index == MAP_NONE ? NULL : engine->databases.items[index];
    bool first = coordinator->restores_asked++ == 0;
    Error error = {0};

    vec_push(&coordinator->waiters, ((Waiter){request, database}));
    if (database == NULL || first != text_is(database->name, "template1")) {
        error_set(&error, "pg_upgrade asked for archive \"%s\" out of turn",
                  call->arguments.items[call->arguments.count - 1]);
        fail(coordinator, &error);
        return;
    }
    if (first) {
        report_enter_phase(engine->report, NULL);
        engine_set_new_server(engine, &call->endpoint);
        if (engine->stage != NULL)
            prepare_stage(coordinator);
    }
    if (!is_pipelined(coordinator))
        restore_database_start(database, &call->restore);
    else if (first)
        restore_database_start_all(engine, &call->restore);
}

static void on_request(void *context, Request *request)
{
    Coordinator *coordinator = context;
    CallType type = request->call.type;

    if (type == CALL_STOP)
        on_stop(coordinator, request);
    else if (coordinator->engine.stopped)
        channel_reply_exit(request, 1, buf_text(&coordinator->failure));
    else if (type == CALL_START)
        on_start(coordinator, request);
    else if (type == CALL_DUMP)
        on_dump(coordinator, request);
    else if (type == CALL_RESTORE)
        on_restore(coordinator, request);
    else
        run_real(coordinator, request);
    answer_waiters(coordinator);
}

bool coordinator_open(Coordinator *coordinator, uv_loop_t *loop, CoordinatorFailure *failed,
                      void *host)
{
    const RunContext *context = coordinator->context;
    Error *error = context->error;

    coordinator->settings = &context->options->settings;
    coordinator->failed = failed;
    coordinator->host = host;

    Wrap old = {.is_old = true,
                .bindir = context->options->old.bindir,
                .run_directory = context->run_directory};
    Wrap new = {.bindir = context->options->new.bindir,
                .run_directory = context->run_directory,
                .stock_sync =
                    context->options->sync_method_given || !coordinator->settings->shortcuts};

    coordinator->engine = (Engine){.mode = ENGINE_SERIAL,
                                   .major = context->options->major,
                                   .bindir = context->options->new.bindir,
                                   .settings = coordinator->settings,
                                   .watcher = &context->guardian.watcher,
                                   .report = context->report,
                                   .rehearses = coordinator->rehearsal != NULL,
                                   .dumped = on_dumped,
                                   .restored = on_restored,
                                   .failed = on_engine_failed};
    engine_open(&coordinator->engine, loop, NULL);
    coordinator->early =
        (EarlyDumps){.engine = &coordinator->engine,
                     .datadir = context->options->old.datadir,
                     .choices = {context->options->transfer == TRANSFER_SWAP,
                                 context->options->no_statistics, context->options->verbose},
                     .found = on_early_database};
    early_dumps_open(&coordinator->early);
    if (coordinator->rehearsal != NULL) {
        coordinator->engine.stage = coordinator->rehearsal->earlier;
    } else if (coordinator->settings->stage != NULL) {
        coordinator->engine.stage = &coordinator->stage;
        stage_open(&coordinator->stage, coordinator->settings->stage, context->options->new.bindir,
                   context->options->new.datadir);
        coordinator->stage.findings = coordinator->findings;
        if (context->record->step == RECORD_BEGUN)
            stage_compare_template0(&coordinator->stage, &context->options->new);
    }
    if (coordinator->engine.stage != NULL)
        stage_begin_checks(coordinator->engine.stage, loop, on_stage_checked, coordinator);
    coordinator->channel =
        channel_listen(loop, context->run_directory, on_request, coordinator, error);
    return coordinator->channel != NULL && wrapdir_write(context->old_standins, &old, error) &&
           wrapdir_write(context->new_standins, &new, error);
}

void coordinator_abort(Coordinator *coordinator, const Error *error)
{
    engine_stop(&coordinator->engine);
    refuse_waiters(coordinator, error);
}

void coordinator_close(Coordinator *coordinator)
{
    Engine *engine = &coordinator->engine;

    engine_close(engine);
    early_dumps_close(&coordinator->early);

    /* What pg_upgrade never asked for is no part of the run. */
    if (coordinator->dumps_asked == 0)
        engine->report->databases.count = 0;
    if (engine->stage != NULL)
        stage_cancel_checks(engine->stage);
    process_kill(coordinator->stopper);
    coordinator->waiters.count = 0;
    channel_close(coordinator->channel);
    report_add_database_phases(engine->report, 0);
}

void coordinator_free(Coordinator *coordinator)
{
    stage_close(&coordinator->stage);
    engine_free(&coordinator->engine);
    free(coordinator->counts.items);
    control_free(&coordinator->control);
    map_free(&coordinator->by_oid);
    free(coordinator->waiters.items);
    args_free(&coordinator->stop_arguments);
    buf_free(&coordinator->stopper_output);
    buf_free(&coordinator->failure);
}
