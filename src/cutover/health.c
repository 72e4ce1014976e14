#include "cutover/health.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/signals.h"
#include "base/sql.h"
#include "cluster/datadir.h"

#define POLL_SECONDS 0.1
#define LOG_TAIL_BYTES 65536

#define IS_ARCHIVING                                                                               \
    "current_setting('archive_mode') <> 'off' AND EXISTS (SELECT 1 FROM pg_settings"               \
    " WHERE name IN ('archive_command', 'archive_library') AND setting <> '')"

/* A worker that fails at its first change is started again and again, and so is never old. */
#define APPLYING_QUERY(condition)                                                                  \
    "SELECT format('\"%s\" in database \"%s\"', subname, datname) FROM pg_stat_subscription"       \
    " JOIN pg_stat_activity USING (pid) WHERE relid IS NULL" condition
#define HAS_RECEIVED " AND latest_end_lsn IS NOT NULL AND backend_start < now() - interval '0.5 s'"

static const char consumers_query[] =
    "SELECT format('\"%s\"', slot_name) FROM pg_replication_slots s"
    " WHERE slot_type = 'logical' AND active AND " SQL_SLOT_IS_LASTING("s");

/* A commit waits for a standby only if its transaction has written WAL, which a row lock does. */
static const char commit_query[] = "SELECT 1 FROM pg_ts_parser LIMIT 1 FOR KEY SHARE";

typedef struct Examination {
    Health *health;
    Endpoint endpoint;
    double limit;
    const char *segment; /* that is to be archived */
    Arena arena;
} Examination;

typedef struct Check {
    const char *name;
    const char *success;
    bool (*passes)(Examination *examination, Error *failure);
    const char *log_mark; /* in the lines of the server's log that tell why it has failed */
    bool pending;
    Error failure;
} Check;

static void warn_of_failing_archive(Report *report)
{
    Error warning = {0};

    error_set(&warning,
              "the old server fails to archive its WAL, so the new one is not checked for that");
    error_hint(&warning,
               "Make archiving work. Before you remove the old cluster, copy the segments "
               "that it has not archived from its pg_wal to the archive.");
    report_warn_for_later(report, NULL, &warning);
    error_clear(&warning);
}

bool health_note(Health *health, const Cluster *old, Error *error)
{
    Major major = datadir_major(old->datadir);
    Rows archiving = {0};

    if (!major_has(major, FEATURE_REPLICATION_SLOTS))
        return true;

    bool ok =
        cluster_query(old, "template1",
                      "SELECT last_failed_time IS NULL OR last_failed_time < last_archived_time"
                      " FROM pg_stat_archiver WHERE " IS_ARCHIVING,
                      &archiving, error) &&
        cluster_query(old, "template1", consumers_query, &health->consumers, error) &&
        (!major_has(major, FEATURE_LOGICAL_REPLICATION) ||
         cluster_query(old, "template1", APPLYING_QUERY(""), &health->subscriptions, error));
    health->archiving = text_is(rows_text(&archiving, 0, 0), "t");
    if (archiving.count > 0 && !health->archiving)
        warn_of_failing_archive(health->report);
    rows_free(&archiving);
    return ok;
}

void health_record(Health *health, const char *name, const char *success, Error *failure)
{
    Report *report = health->report;
    HealthReport result = {name, !error_is_set(failure), success};

    if (result.ok)
        log_line("health: %s", success);
    else
        result.detail =
            arena_format(&report->arena, "%s%s%s", buf_text(&failure->message),
                         failure->detail.length > 0 ? "\n" : "", buf_text(&failure->detail));
    log_error(failure, "error");
    vec_push(&report->health, result);
    error_clear(failure);
}

bool health_check_commit(Health *health, const Endpoint *new)
{
    uint64_t seconds = health->report->settings->timeout;
    QuerySession session = {.deadline = clock_now() + (double)seconds};
    Endpoint endpoint = *new;
    Error failure = {0};

    endpoint.options = QUERY_AS_SUPERUSER;

    bool ok = query_open(&session, &endpoint, "template1", &failure) &&
              query_execute(&session, commit_query, NULL, &failure);
    if (!ok && clock_now() >= session.deadline) {
        error_set(&failure, "no transaction has committed within %" PRIu64 " s", seconds);
        error_detail(&failure, "Commits wait until a synchronous standby follows the new server.");
        error_hint(&failure, "Upgrade that standby and start it. To commit without it meanwhile, "
                             "empty synchronous_standby_names and reload the configuration.");
    } else if (!ok) {
        error_prefix(&failure, "no transaction has committed: ");
    }
    query_close(&session);
    health_record(health, "commit", "a transaction commits", &failure);
    return ok;
}

static bool ask(Examination *examination, const char *sql, Rows *rows, Error *error)
{
    return query_one(&examination->endpoint, "template1", sql, rows, error);
}

/* The restore point makes sure that the segment is not empty, so that there is one to switch. */
static bool switch_segment(Examination *examination, Error *failure)
{
    Rows rows = {0};
    bool ok = ask(examination,
                  "SELECT pg_walfile_name(pg_switch_wal() - 1) FROM pg_create_restore_point("
                  "'pg_hoist cutover') WHERE " IS_ARCHIVING,
                  &rows, failure);

    if (rows.count > 0) {
        examination->segment = arena_strdup(&examination->arena, rows_text(&rows, 0, 0));
    } else if (ok) {
        error_set(failure, "the new server does not archive its WAL, as the old one did");
        error_hint(failure, "Set archive_mode and archive_command, and restart the server.");
    }
    rows_free(&rows);
    return examination->segment != NULL;
}

/* The archiver takes the segments in their order. */
static bool is_archiving(Examination *examination, Error *failure)
{
    Rows rows = {0};
    bool ok = (examination->segment != NULL || switch_segment(examination, failure)) &&
              ask(examination, "SELECT last_archived_wal, failed_count FROM pg_stat_archiver",
                  &rows, failure);

    if (ok && strcmp(rows_text(&rows, 0, 0), examination->segment) < 0) {
        error_set(failure, "the new server has not archived WAL segment %s", examination->segment);
        error_detail(failure, "Archiving has failed %s times.", rows_text(&rows, 0, 1));
        ok =
            error_hint(failure, "Make archiving work for the new cluster, which has another system "
                                "identifier. With pgBackRest, run stanza-upgrade. Until then the "
                                "WAL stays in pg_wal, and there is no backup of new commits.");
    }
    rows_free(&rows);
    return ok;
}

/* Appends the rows of "before" that the query no longer gives. */
static bool list_missing(Examination *examination, const Rows *before, const char *sql,
                         Buf *missing, Error *error)
{
    Rows now = {0};
    bool ok = ask(examination, sql, &now, error);

    for (size_t i = 0; ok && i < before->count; i++) {
        if (!args_contain(&now.values, rows_text(before, i, 0))) {
            buf_separate(missing, ", ");
            buf_add_text(missing, rows_text(before, i, 0));
        }
    }
    rows_free(&now);
    return ok;
}

static bool are_subscriptions_applying(Examination *examination, Error *failure)
{
    Buf missing = {0};
    bool ok = list_missing(examination, &examination->health->subscriptions,
                           APPLYING_QUERY(HAS_RECEIVED), &missing, failure);

    if (missing.length > 0) {
        error_set(failure, "not every subscription is applying changes again: %s", missing.data);
        ok = error_hint(failure, "Read the new server's log for the cause. The publisher keeps the "
                                 "changes until they are applied.");
    }
    buf_free(&missing);
    return ok;
}

static bool are_consumers_connected(Examination *examination, Error *failure)
{
    Buf missing = {0};
    bool ok = list_missing(examination, &examination->health->consumers, consumers_query, &missing,
                           failure);

    if (missing.length > 0) {
        error_set(failure, "not every logical replication slot has its consumer again: %s",
                  missing.data);
        ok = error_hint(failure, "Start the consumer again, and see that it can reach the new "
                                 "server. The slot keeps the changes until then.");
    }
    buf_free(&missing);
    return ok;
}

/*
 * Adds the last line that has the mark, and the one before it, which is a failed command's own
 * complaint.  The line after it is left out, because it shows the command and perhaps a password.
 */
static void quote_log(const char *log, const char *mark, Error *failure)
{
    uint64_t size = file_size(log);
    Span found[2] = {0};
    Span previous = {0};
    Buf text = {0};
    Span line;

    (void)!file_read_from(log, size - MIN_OF(size, LOG_TAIL_BYTES), &text);
    for (Span rest = buf_span(&text); span_split(&rest, '\n', &line); previous = line) {
        if (span_after(line, mark).start != NULL) {
            found[0] = span_after(previous, ":  ").start == NULL ? previous : (Span){0};
            found[1] = line;
        }
    }
    for (size_t i = 0; i < lengthof(found); i++)
        if (found[i].length > 0)
            error_detail(failure, "The server's log says: %.*s", SPAN_ARGS(found[i]));
    buf_free(&text);
}

static const char *find_log(Examination *examination, const char *output)
{
    Error unknown = {0};
    Rows rows = {0};

    (void)!ask(
        examination,
        "SELECT CASE WHEN f ~ '^/' THEN f ELSE concat(current_setting('data_directory'), '/', f)"
        " END FROM pg_current_logfile() f WHERE f IS NOT NULL",
        &rows, &unknown);

    const char *log =
        rows.count ? arena_strdup(&examination->arena, rows_text(&rows, 0, 0)) : output;
    error_clear(&unknown);
    rows_free(&rows);
    return log;
}

void health_check_services(Health *health, const Endpoint *new, const char *log)
{
    Examination examination = {.health = health,
                               .endpoint = *new,
                               .limit = clock_now() + (double)health->report->settings->timeout};
    Check checks[] = {{"archive", "a WAL segment has been archived", is_archiving,
                       "archive command failed", .pending = health->archiving},
                      {"subscriptions", "the subscriptions are applying changes",
                       are_subscriptions_applying,
                       "ERROR:  ", .pending = health->subscriptions.count > 0},
                      {"consumers", "the consumers of logical replication slots are connected",
                       are_consumers_connected, NULL, .pending = health->consumers.count > 0}};
    Error interruption = {0};

    for (bool waiting = true; waiting;) {
        waiting = false;
        for (Check *check = checks; check < checks + lengthof(checks); check++) {
            if (check->pending && check->passes(&examination, &check->failure)) {
                check->pending = false;
                error_clear(&check->failure);
                health_record(health, check->name, check->success, &check->failure);
            }
            waiting |= check->pending;
        }
        waiting = waiting && clock_now() < examination.limit && signals_check(&interruption);
        clock_sleep(waiting ? POLL_SECONDS : 0);
    }
    for (Check *check = checks; check < checks + lengthof(checks); check++) {
        if (check->pending && check->log_mark != NULL &&
            (log = find_log(&examination, log)) != NULL)
            quote_log(log, check->log_mark, &check->failure);
        if (check->pending)
            health_record(health, check->name, NULL, &check->failure);
    }
    error_clear(&interruption);
    arena_free(&examination.arena);
}

bool health_is_good(const Health *health, Error *error)
{
    Buf causes = {0};

    vec_each (result, &health->report->health) {
        if (!result->ok) {
            buf_separate(&causes, "; ");
            buf_add(&causes, result->detail, strcspn(result->detail, "\n"));
        }
    }

    bool good = causes.length == 0;
    if (!good) {
        error_set(error, "the new server is in service, but %s", causes.data);
        error_hint(error, "Follow the hints above. Do not start the old server, and do not repeat "
                          "the cutover. Keep the old cluster until everything works.");
    }
    buf_free(&causes);
    return good;
}

void health_free(Health *health)
{
    rows_free(&health->subscriptions);
    rows_free(&health->consumers);
}
