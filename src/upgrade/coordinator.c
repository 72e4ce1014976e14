#include "upgrade/coordinator.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "upgrade/bindir.h"
#include "upgrade/dump.h"
#include "upgrade/initdb.h"
#include "upgrade/restore.h"
#include "upgrade/server.h"

/* The oldest version that has the settings which a pipelined server is started with. */
#define OLDEST_PIPELINED 90400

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

static void on_engine_failed(Engine *engine, const Error *error)
{
    Coordinator *coordinator = container_of(engine, Coordinator, engine);

    coordinator->failed(coordinator, error, refuse_waiters(coordinator, error));
}

static bool is_all_done(const Coordinator *coordinator)
{
    return coordinator->restores_finished == coordinator->engine.databases.count &&
           coordinator->old_server == OLD_STOPPED;
}

/* The checks that must pass before pg_upgrade may go on to transfer files. */
static bool pass_point_of_no_return(Coordinator *coordinator)
{
    const Site *site = coordinator->site;
    Error error = {0};

    coordinator->restored =
        control_check_status(&coordinator->control, site->new.datadir, true, &error) &&
        site_mark_restored(site, &error);
    if (coordinator->restored)
        report_enter_phase(coordinator->engine.report, "transfer");
    else
        fail(coordinator, &error);
    return coordinator->restored;
}

static bool may_answer(Coordinator *coordinator, const Waiter *waiter)
{
    const Database *database = waiter->database;

    if (database == NULL)
        return coordinator->pipeline || coordinator->old_server == OLD_STOPPED;
    if (waiter->request->call.type == CALL_DUMP)
        return coordinator->pipeline || (database->archived && database->surveyed);
    if (coordinator->restores_asked < coordinator->engine.databases.count ||
        coordinator->waiters.count > 1)
        return coordinator->pipeline || database->restored;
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
    } else if (!control_check_counters(&coordinator->control, &error)) {
        fail(coordinator, &error);
    } else {
        coordinator->old_server = OLD_STOPPED;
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
    if (coordinator->pipeline && text_is(database->name, "template1"))
        restore_start_others(database, &coordinator->first_restore);
    answer_waiters(coordinator);
}

static void run_real(const Coordinator *coordinator, Request *request)
{
    const Site *site = coordinator->site;
    Args arguments = {0};

    call_real_arguments(&request->call,
                        request->from_old_side ? site->old.bindir : site->new.bindir, &arguments);
    channel_reply_exec(request, &arguments);
    args_free(&arguments);
}

/*
 * In a pipeline the old server listens in a directory of its own, and pg_upgrade reaches it
 * through a link.  Once the link is gone, the new server can have the same port and directory.
 */
static bool link_old_socket(const Site *site)
{
    char *target =
        mem_format("%s/%s", site->old_socket_directory, path_name(site->old_socket_link));

    mkdir(site->old_socket_directory, 0700);
    site_remove_socket_link(site);

    bool linked = symlink(target, site->old_socket_link) == 0;
    free(target);
    return linked;
}

static bool prepare_old_start(Coordinator *coordinator, const Call *call, ServerNeeds *needs,
                              Error *error)
{
    const Site *site = coordinator->site;

    needs->version = server_version(site->old.datadir);
    coordinator->pipeline = coordinator->settings->pipeline && !call->probing &&
                            needs->version >= OLDEST_PIPELINED && link_old_socket(site);
    coordinator->engine.keep_archives = coordinator->pipeline;
    coordinator->engine.report->settings.pipeline = coordinator->pipeline;
    needs->private_socket = coordinator->pipeline ? site->old_socket_directory : NULL;
    census_take(&coordinator->census, site->old.datadir);
    needs->locks = census_locks(&coordinator->census, coordinator->settings->jobs);

    /* A start after a stale pid file comes before pg_upgrade reads these, so the last counts. */
    control_free(&coordinator->control);
    return control_read(&coordinator->control, site->old.bindir, site->old.datadir, error);
}

static void on_start(Coordinator *coordinator, Request *request)
{
    const Site *site = coordinator->site;
    Report *report = coordinator->engine.report;
    size_t jobs = coordinator->settings->jobs;
    const Call *call = &request->call;
    ServerNeeds needs = {.is_old = request->from_old_side,
                         .untuned = call->repeated || call->probing};
    Args arguments = {0};
    Error error = {0};

    if (needs.is_old && !prepare_old_start(coordinator, call, &needs, &error)) {
        vec_push(&coordinator->waiters, ((Waiter){request, NULL}));
        fail(coordinator, &error);
        return;
    }

    /* The first start of the new server only serves pg_upgrade's checks. */
    if (!needs.is_old && !coordinator->new_cluster_changed) {
        run_real(coordinator, request);
        return;
    }
    if (!needs.is_old) {
        needs.version = coordinator->engine.major->number * 10000;
        needs.locks = server_restore_locks(census_locks(&coordinator->census, jobs), jobs);
    }
    if (call->repeated) {
        server_explain_untuned(needs.is_old, &error);
        report_warn(report, NULL, &error);
        error_clear(&error);
    }

    char *own = server_start_arguments(call, needs.is_old ? site->old.bindir : site->new.bindir,
                                       &needs, &arguments);
    *(needs.is_old ? &report->old_server_options : &report->new_server_options) =
        arena_strdup(&report->arena, own);
    free(own);
    (needs.untuned ? channel_reply_exec : channel_reply_try)(request, &arguments);
    args_free(&arguments);
}

static void on_stop(Coordinator *coordinator, Request *request)
{
    Engine *engine = &coordinator->engine;
    bool after_dumps = request->call.smart && engine->databases.count > 0 && !engine->stopped;

    if (request->from_old_side)
        site_remove_socket_link(coordinator->site);
    else if (after_dumps)
        coordinator->new_cluster_changed = true;
    if (coordinator->new_cluster_changed)
        site_mark_accepted(coordinator->site);

    /* pg_upgrade is about to exit.  The clean-up copes with a server that hangs; pg_ctl does not.
     */
    if (!request->call.smart) {
        channel_reply_exit(request, 0, "");
        return;
    }

    /* A stop after a stale pid file is not put off. */
    if (!request->from_old_side || !after_dumps) {
        run_real(coordinator, request);
        return;
    }
    call_real_arguments(&request->call, coordinator->site->old.bindir,
                        &coordinator->stop_arguments);
    coordinator->old_server = OLD_STOP_WANTED;
    report_enter_phase(engine->report, "prepare");
    vec_push(&coordinator->waiters, ((Waiter){request, NULL}));

    /* Only now are all databases known, so that the largest can go first. */
    if (coordinator->pipeline)
        vec_each (database, &engine->databases)
            dump_start(*database);
    stop_old_server_when_unused(coordinator);
}

/* Of some differences between the clusters, pg_upgrade would tell only after the dumps. */
static void begin_dumps(Coordinator *coordinator, const Call *call)
{
    const Site *site = coordinator->site;
    Engine *engine = &coordinator->engine;
    Cluster old = site->old;
    Error error = {0};

    engine_set_endpoint(engine, &engine->old_server, call);
    if (coordinator->pipeline) {
        engine->old_server.password =
            connection_find_password(&engine->arena, &engine->old_server, call->database);
        engine->old_server.host = site->old_socket_directory;
    }
    old.endpoint = engine->old_server;
    if (!initdb_check(site, &old, &error))
        fail(coordinator, &error);
    report_enter_phase(engine->report, NULL);
}

static void on_dump(Coordinator *coordinator, Request *request)
{
    Engine *engine = &coordinator->engine;
    const Call *call = &request->call;
    const char *file = path_name(call->archive);
    bool first = engine->databases.count == 0;

    *map_slot(&coordinator->by_archive, span_of(file)) = (uint32_t)engine->databases.count;

    Database *database = engine_add(engine, call->database, call->archive);
    database->size = census_bytes(&coordinator->census, database->oid);
    vec_push(&coordinator->waiters, ((Waiter){request, database}));
    if (first)
        begin_dumps(coordinator, call);
    if (engine->stopped)
        return;
    dump_prepare(database, call);
    if (!coordinator->pipeline)
        dump_start(database);
}

/* template1 is still as initdb made it, and the roles and tablespaces have been restored. */
static void prepare_stage(Coordinator *coordinator)
{
    Stage *stage = &coordinator->stage;

    stage->frozen_xid = control_next_xid(&coordinator->control);
    stage->oldest_multixact = control_next_multixact(&coordinator->control);
    stage_meet_server(stage, &coordinator->engine.new_server, true);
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
    uint32_t index = map_get(&coordinator->by_archive, span_of(path_name(call->archive)));
    Database *database = index == MAP_NONE ? NULL : engine->databases.items[index];
    bool first = coordinator->restores_asked++ == 0;
    Error error = {0};

    vec_push(&coordinator->waiters, ((Waiter){request, database}));
    if (database == NULL || first != text_is(database->name, "template1")) {
        error_set(&error, "pg_upgrade asked for archive \"%s\" out of turn", call->archive);
        fail(coordinator, &error);
        return;
    }
    if (first) {
        report_enter_phase(engine->report, NULL);
        engine_set_endpoint(engine, &engine->new_server, call);
        call_parse(&coordinator->first_restore, call->arguments.items, NULL);
        if (engine->stage != NULL)
            prepare_stage(coordinator);
    }
    if (first || !coordinator->pipeline)
        restore_start(database, call);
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

bool coordinator_open(Coordinator *coordinator, uv_loop_t *loop, const Watcher *watcher,
                      Report *report, Error *error)
{
    const Site *site = coordinator->site;
    Wrap old = {.is_old = true, .bindir = site->old.bindir, .run_directory = site->run_directory};
    Wrap new = {.bindir = site->new.bindir,
                .run_directory = site->run_directory,
                .stock_sync = site->sync_method_given || !coordinator->settings->shortcuts};

    coordinator->engine = (Engine){.loop = loop,

                                   .major = site->major,
                                   .bindir = site->new.bindir,

                                   .watcher = watcher,
                                   .report = report,
                                   .dumped = on_dumped,
                                   .restored = on_restored,
                                   .failed = on_engine_failed};
    engine_open(&coordinator->engine, NULL);
    if (coordinator->settings->stage != NULL) {
        coordinator->engine.stage = &coordinator->stage;
        stage_open(&coordinator->stage, coordinator->settings->stage, site->new.bindir,
                   site->new.datadir);
        stage_begin_checks(&coordinator->stage, loop, on_stage_checked, coordinator);
    }
    coordinator->channel =
        channel_listen(loop, site->run_directory, on_request, coordinator, error);
    return coordinator->channel != NULL && bindir_write(site->old_standins, &old, error) &&
           bindir_write(site->new_standins, &new, error);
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
    if (engine->stage != NULL)
        stage_cancel_checks(engine->stage);
    process_kill(coordinator->stopper);
    coordinator->waiters.count = 0;
    channel_close(coordinator->channel);
    report_add_database_phases(engine->report, 0);
}

void coordinator_free(Coordinator *coordinator)
{
    if (coordinator->engine.stage != NULL)
        stage_close(coordinator->engine.stage);
    engine_free(&coordinator->engine);
    free(coordinator->census.items);
    control_free(&coordinator->control);
    map_free(&coordinator->by_archive);
    free(coordinator->waiters.items);
    call_free(&coordinator->first_restore);
    args_free(&coordinator->stop_arguments);
    buf_free(&coordinator->stopper_output);
    buf_free(&coordinator->failure);
}
