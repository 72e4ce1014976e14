#include "preflight/preflight.h"

#include <string.h>

#include "base/sql.h"
#include "cluster/datadir.h"
#include "preflight/expressions.h"
#include "preflight/follow_up.h"
#include "preflight/restart.h"
#include "preflight/room.h"
#include "preflight/stored_settings.h"
#include "preflight/untransferred.h"
#include "server/postmaster.h"

/* A slot whose consumer is at work is always a little behind. */
#define TOLERATED_LAG "16777216"

typedef struct Inspection {
    Preflight *preflight;
    Report *report;
    Major old_major;
    bool live;
    Parameters old_parameters;
    Parameters new_parameters;
    FollowUp follow_up;
    Rows databases;
    Error finding;
} Inspection;

static bool ask(const Inspection *inspection, const char *sql, Rows *rows, Error *error)
{
    return cluster_query(inspection->preflight->old, "template1", sql, rows, error);
}

static bool check_restart(Inspection *inspection, Error *error)
{
    const Preflight *preflight = inspection->preflight;

    return !inspection->live || !major_has(inspection->old_major, FEATURE_FILE_SETTINGS) ||
           restart_check(preflight->old, preflight->private_directory, preflight->report, error);
}

/* pg_upgrade's checks let a line break pass, but it cannot put one into the command that dumps. */
static bool check_names(Inspection *inspection, Error *error)
{
    Rows *databases = &inspection->databases;
    bool ok = ask(inspection,
                  "SELECT datname, oid, " SQL_TAKES_CONNECTIONS " FROM pg_database"
                  " WHERE datname <> 'template0' OR datallowconn ORDER BY 2",
                  databases, error);

    inspection->preflight->plain &= ok;
    for (size_t i = 0; i < databases->count; i++) {
        const char *name = rows_text(databases, i, 0);

        inspection->preflight->plain &=
            text_is(rows_text(databases, i, 2), "t") && !text_is(name, "template0");
        if (strpbrk(name, "\r\n") == NULL)
            continue;
        error_set(&inspection->finding,
                  "pg_upgrade refuses database \"%s\", whose name has a line break", name);
        error_hint(&inspection->finding, "Rename it. Its OID is %s.", rows_text(databases, i, 1));
        report_fail(inspection->report, name, &inspection->finding);
    }
    return ok;
}

static bool is_refused(Inspection *inspection, const Rows *rows, size_t row, size_t first)
{
    return !stored_settings_judge(&inspection->old_parameters, &inspection->new_parameters, rows,
                                  row, first, &inspection->finding);
}

static bool check_settings(Inspection *inspection, Error *error)
{
    Rows rows = {0};
    bool ok = ask(inspection, stored_settings_of_cluster, &rows, error);

    for (size_t i = 0; i < rows.count; i++) {
        if (is_refused(inspection, &rows, i, 0)) {
            report_fail(inspection->report, NULL, &inspection->finding);
            inspection->preflight->roles_refused |= text_is(rows_text(&rows, i, 0), "role");
        }
    }
    rows_free(&rows);
    return ok;
}

/* Outside a cutover, the operator has the time to run an extension's own procedure. */
static void judge_untransferred(Inspection *inspection, const char *database, const Rows *rows,
                                size_t row)
{
    const char *extension = rows_text(rows, row, 3);
    Error *finding = &inspection->finding;

    untransferred_explain(database, rows_text(rows, row, 2), extension, rows_text(rows, row, 4),
                          finding);
    if (text_is_empty(extension) || inspection->preflight->recreates_slots) {
        report_fail(inspection->report, database, finding);
        return;
    }
    buf_free(&finding->hint);
    error_hint(finding, "Follow the steps that the extension's documentation gives for before and "
                        "after pg_upgrade. \"pg_hoist cutover\" refuses this cluster.");
    report_warn(inspection->report, database, finding);
}

/* pg_upgrade notices this only in the transfer, when it has already disabled the old cluster. */
static const char misnamed_toast_query[] =
    "SELECT concat(c.oid::regclass), concat(t.oid::regclass), concat('pg_toast_', c.oid, suffix), ''::text, ''::text"
    " FROM pg_class c JOIN (SELECT oid, oid, relname, ''::text FROM pg_class WHERE relkind = 't'"
    " UNION ALL SELECT indrelid, x.oid, relname, '_index' FROM pg_index JOIN pg_class x ON x.oid = indexrelid"
    " WHERE relnamespace = 99 AND indisvalid AND indisready) t (toast, oid, name, suffix) ON toast = c.reltoastrelid"
    " WHERE c.oid >= " SQL_FIRST_USER_OID " AND c.relpersistence <> 't'"
    " AND concat(name) <> concat('pg_toast_', c.oid, suffix)";

static void judge_toast(Inspection *inspection, const char *database, const Rows *rows, size_t row)
{
    Error *finding = &inspection->finding;

    error_set(finding,
              "pg_upgrade would not recognize %s, which belongs to table %s of database \"%s\"",
              rows_text(rows, row, 2), rows_text(rows, row, 1), database);
    error_hint(
        finding,
        "In that database, with allow_system_table_mods on, run: ALTER TABLE %s RENAME TO %s",
        rows_text(rows, row, 2), rows_text(rows, row, 3));
    report_fail(inspection->report, database, finding);
}

static bool check_database(Inspection *inspection, const char *database, const char *sql,
                           Error *error)
{
    Rows rows = {0};
    bool ok = expressions_ask(inspection->preflight->old, database, sql, &rows, error);

    for (size_t i = 0; i < rows.count; i++) {
        const char *part = rows_text(&rows, i, 0);

        if (text_is(part, "rows")) {
            judge_untransferred(inspection, database, &rows, i);
        } else if (text_is(part, "toast")) {
            judge_toast(inspection, database, &rows, i);
        } else if (text_is(part, "later")) {
            ok &= follow_up_judge(&inspection->follow_up, database, &rows, i, 1, error);
        } else if (is_refused(inspection, &rows, i, 1)) {
            error_detail(&inspection->finding, "It is in database \"%s\".", database);
            report_fail(inspection->report, database, &inspection->finding);
        }
    }
    rows_free(&rows);
    return ok;
}

/* Each database gets one query, since a cluster that is shut down is started for every query. */
static bool check_databases(Inspection *inspection, Error *error)
{
    const Rows *databases = &inspection->databases;
    Buf sql = {0};

    buf_format(&sql,
               "SELECT 'setting'::text, * FROM (%s) s UNION ALL SELECT 'rows', * FROM (%s) u"
               " UNION ALL SELECT 'toast', * FROM (%s) t UNION ALL SELECT 'later', * FROM (",
               stored_settings_of_functions, untransferred_query, misnamed_toast_query);

    bool ok = follow_up_query(&inspection->follow_up, inspection->old_major, &sql, error);
    buf_add_text(&sql, ") f");
    for (size_t i = 0; i < databases->count; i++)
        if (text_is(rows_text(databases, i, 2), "t"))
            ok &= check_database(inspection, rows_text(databases, i, 0), sql.data, error) ||
                  cluster_has_dropped(inspection->preflight->old,
                                      (uint32_t)rows_number(databases, i, 1));
    buf_free(&sql);
    return ok;
}

static void judge_slot(Inspection *inspection, const char *name, bool logical, const char *lag)
{
    Error *warning = &inspection->finding;

    if (inspection->preflight->recreates_slots &&
        (!logical || !major_has(inspection->old_major, FEATURE_SLOT_TRANSFER)))
        return;
    if (!logical) {
        error_set(warning, "physical replication slot \"%s\" will be left behind", name);
        error_hint(warning, "Create it again in the new cluster, as \"pg_hoist cutover\" does.");
        report_warn(inspection->report, NULL, warning);
    } else if (!major_has(inspection->old_major, FEATURE_SLOT_TRANSFER)) {
        error_set(warning, "logical replication slot \"%s\" will be left behind", name);
        error_hint(warning, "Let its consumer catch up before the upgrade, and create it again in "
                            "the new cluster before anything is written there.");
        report_warn_for_later(inspection->report, NULL, warning);
    } else if (inspection->live && !text_is_empty(lag)) {
        error_set(warning, "logical replication slot \"%s\" is %s", name, lag);
        error_detail(warning, "pg_upgrade refuses a slot that has changes left to decode.");
        error_hint(warning, "Keep its consumer running until the old server has stopped.");
        report_warn(inspection->report, NULL, warning);
    }
}

static bool check_slots(Inspection *inspection, Error *error)
{
    Rows rows = {0};
    bool ok =
        !major_has(inspection->old_major, FEATURE_REPLICATION_SLOTS) ||
        ask(inspection,
            major_has(inspection->old_major, FEATURE_SLOT_TRANSFER)
                ? "SELECT slot_name, slot_type, CASE WHEN NOT active OR lag > " TOLERATED_LAG
                  " THEN concat(CASE WHEN NOT active THEN 'inactive, and ' END, pg_size_pretty(lag),"
                  " ' of WAL behind') END FROM pg_replication_slots, LATERAL (SELECT CASE WHEN"
                  " pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn()"
                  " END - confirmed_flush_lsn AS lag) l WHERE NOT temporary ORDER BY 1"
                : "SELECT slot_name, slot_type FROM pg_replication_slots s"
                  " WHERE " SQL_SLOT_IS_LASTING("s") " ORDER BY 1",
            &rows, error);

    inspection->preflight->plain &= ok;
    for (size_t i = 0; i < rows.count; i++) {
        bool logical = text_is(rows_text(&rows, i, 1), "logical");

        inspection->preflight->plain &= !logical;
        judge_slot(inspection, rows_text(&rows, i, 0), logical, rows_text(&rows, i, 2));
    }
    rows_free(&rows);
    return ok;
}

static bool check_prepared(Inspection *inspection, Error *error)
{
    Preflight *preflight = inspection->preflight;
    Rows rows = {0};
    bool ok = ask(
        inspection,
        "SELECT database, gid, count(*) OVER () FROM pg_prepared_xacts ORDER BY prepared LIMIT 1",
        &rows, error);

    preflight->plain &= ok && rows.count == 0;
    if (rows.count > 0) {
        error_set(&inspection->finding,
                  "there are prepared transactions, which pg_upgrade refuses");
        error_detail(&inspection->finding, "The oldest of %s is \"%s\", in database \"%s\".",
                     rows_text(&rows, 0, 2), rows_text(&rows, 0, 1), rows_text(&rows, 0, 0));
        error_hint(&inspection->finding,
                   "Let their transaction manager finish them before the old server is stopped.");
        report_warn(inspection->report, NULL, &inspection->finding);
    }
    rows_free(&rows);
    return ok;
}

static void open_inspection(Inspection *inspection, const Preflight *preflight)
{
    *inspection =
        (Inspection){.report = preflight->report,
                     .old_major = datadir_major(preflight->old->datadir),
                     .live = postmaster_is_running(preflight->old->datadir),
                     .old_parameters = {preflight->old->bindir, preflight->private_directory},
                     .new_parameters = {preflight->new->bindir, preflight->private_directory},
                     .follow_up = {preflight->new, preflight->report, preflight->recreates_slots}};
}

static void close_inspection(Inspection *inspection)
{
    parameters_free(&inspection->old_parameters);
    parameters_free(&inspection->new_parameters);
    follow_up_free(&inspection->follow_up);
    rows_free(&inspection->databases);
    error_clear(&inspection->finding);
}

void preflight_run(Preflight *preflight)
{
    static const struct {
        bool (*run)(Inspection *inspection, Error *error);
        const char *subject;
        bool vital; /* a cutover that went without it could lose rows */
    } checks[] = {{check_restart, "whether the old server would start again", false},
                  {check_names, "the databases' names", true},
                  {check_settings, "the settings of roles and databases", false},
                  {check_databases, "tables, functions, extensions and indexes", true},
                  {check_slots, "the replication slots", false},
                  {check_prepared, "the prepared transactions", false}};
    Inspection inspection;
    Error trouble = {0};

    open_inspection(&inspection, preflight);
    inspection.preflight = preflight;
    preflight->plain = true;
    for (size_t i = 0; i < lengthof(checks); i++) {
        if (checks[i].run(&inspection, &trouble))
            continue;
        error_set(&inspection.finding, "could not check %s: %s", checks[i].subject,
                  buf_text(&trouble.message));
        if (checks[i].vital && preflight->recreates_slots) {
            error_hint(&inspection.finding, "Remove the cause, and run the same command again.");
            report_fail(preflight->report, NULL, &inspection.finding);
        } else {
            report_warn(preflight->report, NULL, &inspection.finding);
        }
    }
    if (preflight->target != NULL)
        room_check(preflight->old->datadir, preflight->target, preflight->transfer,
                   preflight->report);
    error_clear(&trouble);
    close_inspection(&inspection);
}

void preflight_blame_settings(const Preflight *preflight, Error *error)
{
    Inspection inspection;
    Error unreadable = {0};
    Rows rows = {0};

    open_inspection(&inspection, preflight);
    (void)!cluster_query(preflight->old, "template1", stored_settings_of_cluster, &rows,
                         &unreadable);
    for (size_t i = 0; i < rows.count; i++) {
        if (is_refused(&inspection, &rows, i, 0)) {
            error_detail(error, "The %s.", inspection.finding.message.data);
            error_hint(error, "%s", inspection.finding.hint.data);
        }
    }
    rows_free(&rows);
    error_clear(&unreadable);
    close_inspection(&inspection);
}
