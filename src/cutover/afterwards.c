#include "cutover/afterwards.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/signals.h"
#include "base/sql.h"
#include "cutover/maintenance.h"

/* Longer than deadlock_timeout's default, after which autovacuum gives way. */
#define LOCK_SECONDS 2

#define MOST_LISTED 20

/*
 * A table that is known to be empty has no statistics to get.  Extended ones are carried over only
 * from 19 on.
 */
static const char commands_query[] =
    "SELECT concat('ANALYZE ', oid::regclass) FROM pg_class c WHERE relkind IN ('r', 'm', 'p')"
    " AND relpersistence <> 't' AND relispopulated AND (oid >= " SQL_FIRST_USER_OID
    " AND reltuples <> '0'"
    " AND (NOT EXISTS (SELECT FROM pg_statistic WHERE starelid = c.oid) OR oid IN (SELECT stxrelid"
    " FROM pg_statistic_ext s WHERE NOT EXISTS (SELECT FROM pg_statistic_ext_data WHERE stxoid = s.oid))))"
    " ORDER BY relpages";

static void warn_unanalyzed(const char *database, const Args *commands, const Args *causes,
                            size_t failures, Report *report)
{
    Error warning = {0};
    size_t listed = 0;

    error_set(&warning, "%zu table%s of database \"%s\" could not be analyzed", failures,
              failures > 1 ? "s" : "", database);
    for (size_t i = 0; i < causes->count; i++)
        if (!text_is_empty(causes->items[i]) && listed++ < MOST_LISTED)
            error_detail(&warning, "%s failed: %s.", commands->items[i], causes->items[i]);
    error_hint(&warning, "Remove the cause, and run %s in that database.",
               failures > MOST_LISTED ? "ANALYZE" : "what has failed again");
    report_warn_for_later(report, database, &warning);
    error_clear(&warning);
}

static bool analyze_database(const Maintenance *maintenance, size_t *tables, Report *report,
                             Error *error)
{
    Rows commands = {0};
    Args causes = {0};
    bool ok = maintenance_ask(maintenance, commands_query, &commands, error);
    size_t failures = maintenance_run(maintenance, &commands.values, &causes);

    if (failures > 0)
        warn_unanalyzed(maintenance->database, &commands.values, &causes, failures, report);
    *tables += commands.count - failures;
    args_free(&causes);
    rows_free(&commands);
    return ok;
}

/* Where commits wait for a standby, the outage lasts until the first of them has ended. */
void afterwards_end_outage(Cutover *cutover)
{
    Report *report = &cutover->report;
    bool synchronous = cutover->followers.synchronous;
    bool commits = health_check_commit(&cutover->health, &cutover->service.endpoint);
    Buf duration = {0};

    if (synchronous && cutover->resumed)
        report->outage.end = commits ? report_now(report) : 0;
    clock_describe(report->outage.end - report->outage.start, &duration);
    if (report->outage.end > 0)
        log_line("the new server is in service, after an outage of %s%s", duration.data,
                 synchronous ? ", which lasted until a synchronous standby followed" : "");
    buf_free(&duration);
}

void afterwards_analyze(Cutover *cutover)
{
    Report *report = &cutover->report;
    Major major = cutover->options.major;
    Maintenance maintenance = {&cutover->service.endpoint, major, "template1", LOCK_SECONDS};
    double start = report_now(report);
    Rows databases = {0};
    Error trouble = {0};
    size_t tables = 0;
    bool ok = maintenance_ask(&maintenance, "SELECT datname FROM pg_database WHERE datallowconn",
                              &databases, &trouble);

    for (size_t i = 0; i < databases.count; i++) {
        maintenance.database = rows_text(&databases, i, 0);
        if (!signals_check(&trouble) || !analyze_database(&maintenance, &tables, report, &trouble))
            ok = false;
    }
    if (tables > 0)
        log_line("analyzed %zu table%s that lacked statistics", tables, tables > 1 ? "s" : "");
    if (!ok) {
        error_prefix(&trouble, "not every table that lacks statistics was analyzed: ");
        error_hint(&trouble, "Run: vacuumdb --all --analyze-only%s",
                   major_has(major, FEATURE_STATISTICS_TRANSFER) ? " --missing-stats-only" : "");
        report_warn_for_later(report, NULL, &trouble);
    }
    error_clear(&trouble);
    rows_free(&databases);
    report_add_phase(report, "analyze", start);
}

void afterwards_check_health(Cutover *cutover)
{
    const Service *service = &cutover->service;
    Indexes *indexes = &cutover->indexes;
    double start = report_now(&cutover->report);
    Error failure = {0};

    health_check_services(&cutover->health, &service->endpoint, service->new_log);
    report_add_phase(&cutover->report, "health", start);
    if (indexes->count > indexes->count_before) {
        (void)!indexes_rebuild_after(indexes, &service->endpoint, &failure);
        health_record(&cutover->health, "indexes", "the indexes have been rebuilt concurrently",
                      &failure);
    }
}

void afterwards_finish_standbys(Cutover *cutover)
{
    Report *report = &cutover->report;
    double start = report_now(report);

    standbys_finish(&cutover->standbys, &cutover->health);
    slots_release(&cutover->slots, &cutover->service.endpoint);
    if (cutover->standbys.started)
        report_add_phase(report, "standbys", start);
}
