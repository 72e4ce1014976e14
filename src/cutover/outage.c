#include "cutover/outage.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/signals.h"
#include "config/config_store.h"
#include "cutover/completion.h"
#include "cutover/forecast.h"
#include "server/postmaster.h"
#include "state/advice.h"
#include "state/rollback.h"

static void begin_outage(Cutover *cutover)
{
    if (cutover->report.outage.start == 0)
        cutover->report.outage.start = report_now(&cutover->report);
}

bool outage_pause_clients(Cutover *cutover)
{
    cutover->paused = true;
    if (cutover->options.settings.pause_command != NULL)
        begin_outage(cutover);
    return service_pause(&cutover->service, &cutover->error);
}

bool outage_catch_up(Cutover *cutover)
{
    const Rows *slots = &cutover->followers.slots;
    const char **list = &cutover->upgrade.record.slots;
    bool ok =
        followers_catch_up(&cutover->followers, &cutover->service.endpoint, &cutover->error) &&
        followers_check_essential(&cutover->followers, &cutover->error);

    *list = NULL;
    for (size_t i = 0; i < slots->count; i++)
        *list = arena_format(&cutover->arena, "%s%s%s", *list ? *list : "", *list ? ", " : "",
                             rows_text(slots, i, 0));
    return ok;
}

bool outage_check_length(Cutover *cutover)
{
    if (cutover->options.settings.max_outage == 0)
        return true;
    if (!forecast_look(cutover) || !forecast_check_limit(cutover, &cutover->error))
        return false;
    if (error_is_set(&cutover->outdated))
        log_line("the expected outage is now %.1f s, because %s", cutover->report.expected_outage,
                 cutover->outdated.message.data);
    return true;
}

bool outage_hold_shutdown(Cutover *cutover)
{
    return !(consumers_need_hold(&cutover->consumers) ||
             followers_need_hold(&cutover->followers)) ||
           shutdown_hold_begin(&cutover->hold, &cutover->service.endpoint, &cutover->error);
}

static void watch_shutdown(void *context)
{
    Cutover *cutover = context;
    ShutdownHold *hold = &cutover->hold;

    if (shutdown_hold_is_due(hold)) {
        bool settled = shutdown_hold_settle(hold);

        if (settled)
            followers_take_last_look(&cutover->followers, hold);
        consumers_take_last_look(&cutover->consumers, hold, settled);
        shutdown_hold_release(hold);
    }
    followers_watch_shutdown(&cutover->followers);
}

bool outage_stop_old_server(Cutover *cutover)
{
    if (!standbys_check_waiting(&cutover->standbys, &cutover->error) ||
        !consumers_read(&cutover->consumers, &cutover->service.endpoint, &cutover->error) ||
        !outage_hold_shutdown(cutover))
        return false;
    begin_outage(cutover);

    /* A quick stop command can be over before it is first watched. */
    followers_notice_lost(&cutover->followers);

    bool ok =
        service_stop(&cutover->service, (CaptureTick){watch_shutdown, cutover}, &cutover->error);
    shutdown_hold_release(&cutover->hold);
    return ok && consumers_prove(&cutover->consumers, &cutover->error) &&
           followers_prove_kept(&cutover->followers, &cutover->hold, &cutover->error) &&
           followers_check_essential(&cutover->followers, &cutover->error);
}

bool outage_upgrade(Cutover *cutover)
{
    Upgrade *upgrade = &cutover->upgrade;
    Error *error = &cutover->error;

    cutover->own_configuration = !config_store_is_unedited(cutover->options.new.datadir);
    if (!upgrade_begin(upgrade, error))
        return false;

    RunResult result = upgrade_run(upgrade, (OldServerReader){completion_read_old, cutover}, error);
    cutover->signal_number = result.signal_number;
    if (result.status != 0)
        return false;

    if (cutover->report.switched) {
        cutover->options.transfer = upgrade->record.transfer;
        replication_state_remove_script(&cutover->options.new);
    }

    /* After --swap the only way is forward. */
    if (cutover->options.transfer == TRANSFER_SWAP)
        signals_ignore();
    if (!cutover->report.switched && !completion_change_catalogs(cutover))
        return false;
    upgrade_finish(upgrade);
    cutover->upgraded = true;
    if (!signals_check(error) || !upgrade_check_old_stayed_down(&cutover->options, error))
        return false;
    standbys_notice_failures(&cutover->standbys);
    if (cutover->options.transfer != TRANSFER_SWAP &&
        !followers_check_essential(&cutover->followers, error))
        return false;
    signals_ignore();

    /* A start that fails half-way for lack of room would end the way back. */
    if (reserve_is_needed(&cutover->reserve))
        reserve_release(&cutover->reserve);
    return true;
}

bool outage_start_new_server(Cutover *cutover)
{
    if (!service_start(&cutover->service, cutover->service.new, &cutover->error))
        return error_prefix(&cutover->error, "could not start the new server: ");
    cutover->report.serving = "new";
    reserve_release(&cutover->reserve);
    return true;
}

bool outage_create_slots(Cutover *cutover)
{
    slots_create(&cutover->slots, &cutover->service.endpoint);
    if (error_is_set(&cutover->slots.trouble))
        health_record(&cutover->health, "slots", NULL, &cutover->slots.trouble);
    if (cutover->followers.needed > 0)
        standbys_send_to_synchronous(&cutover->standbys);
    return true;
}

/* It has a time limit.  Clients that were let in earlier would only wait in their commits. */
bool outage_await_standbys(Cutover *cutover)
{
    standbys_await_synchronous(&cutover->standbys, cutover->followers.needed);
    return true;
}

/* It has no time limit, so a signal must be able to end it.  The clients are resumed even then. */
bool outage_run_ready_command(Cutover *cutover)
{
    double start = clock_now();
    Error failure = {0};
    Buf success = {0};

    /* A backup that the command takes would copy the data once more through links that are left. */
    if (!cutover->report.switched)
        switch_close(&cutover->to_stage);
    signals_catch();
    if (!service_ready(&cutover->service, &failure)) {
        if (signals_take() != 0)
            error_set(&failure, "the ready command was stopped by a signal");
        error_hint(&failure, "Do by hand what the ready command has left undone.");
    }
    signals_ignore();
    buf_add_text(&success, "the ready command has succeeded (");
    clock_describe(clock_now() - start, &success);
    buf_add_char(&success, ')');
    health_record(&cutover->health, "ready command", buf_finish(&success, &cutover->arena),
                  &failure);
    return true;
}

static bool resume(Cutover *cutover, Error *error)
{
    cutover->resumed = !cutover->paused || service_resume(&cutover->service, error);
    if (!cutover->resumed)
        return error_hint(
            error, "The clients may still be paused. Do by hand what the resume command does.");
    if (cutover->report.outage.start > 0)
        cutover->report.outage.end = report_now(&cutover->report);
    record_conclude(cutover->options.new.datadir, &cutover->arena);
    return true;
}

bool outage_resume_clients(Cutover *cutover)
{
    Error failure = {0};

    if (!resume(cutover, &failure))
        health_record(&cutover->health, "resume command", NULL, &failure);
    return true;
}

bool outage_call_off(Cutover *cutover)
{
    Error trouble = {0};

    if (!resume(cutover, &trouble)) {
        error_copy(&cutover->error, &trouble);
        error_clear(&trouble);
        return false;
    }
    log_line("the old server is not stopped: %s", buf_text(&cutover->error.message));
    error_clear(&cutover->error);
    cutover->report.outage = (Interval){0};
    cutover->paused = cutover->resumed = false;
    return true;
}

static bool restart_old(Cutover *cutover, Situation *situation, Error *trouble)
{
    Service *service = &cutover->service;

    /* An upgrade that has neither finished nor disabled the old cluster has no claim on it. */
    if (!rollback_enable_old(situation, trouble)) {
        if (cutover->upgraded || situation->old_state > OLD_IS_STOPPED)
            return false;
        error_prefix(trouble, "the new cluster is of no use, and is not disabled: ");
        report_warn(&cutover->report, NULL, trouble);
        error_clear(trouble);
    }
    if (postmaster_is_running(service->old->datadir))
        return service_await(service, service->old, trouble);
    log_line("going back to the old server");
    return service_start(service, service->old, trouble) ||
           error_prefix(trouble, "could not start the old server again: ");
}

/* The failure's own message comes last, and ends with where things stand. */
bool outage_go_back(Cutover *cutover)
{
    Situation situation;
    Error trouble = {0};

    reserve_release(&cutover->reserve);
    situation_read(&situation, cutover->service.old, cutover->service.new);

    bool back = restart_old(cutover, &situation, &trouble);
    cutover->report.serving = back ? "old" : NULL;
    if (back && !resume(cutover, &trouble)) {
        log_error(&trouble, "error");
        error_hint(&cutover->error, "%s", trouble.hint.data);
    }
    switch_close(&cutover->to_stage);
    if (back && !rollback_set_aside(&situation, &trouble))
        report_warn(&cutover->report, NULL, &trouble);
    advice_after_going_back(&situation, cutover->own_configuration, back ? NULL : &trouble,
                            &cutover->error);
    error_clear(&trouble);
    situation_free(&situation);
    return back;
}
