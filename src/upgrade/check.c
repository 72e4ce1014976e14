#include "upgrade/check.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/quote.h"
#include "base/sql.h"
#include "cluster/relation_count.h"
#include "kit/pack.h"
#include "preflight/preflight.h"
#include "server/locks.h"
#include "state/situation.h"
#include "upgrade/cause.h"
#include "upgrade/new_cluster.h"
#include "upgrade/pg_upgrade.h"

/* Each costs a start of the server if it is down, and some callers check inside the downtime. */
#define MOST_COUNTED 8

#define MOST_ATTEMPTS 3

/* Generous round figures.  A relation costs memory in pg_dump, in its backend and in pg_hoist. */
#define BYTES_PER_JOB ((uint64_t)120 * 1000 * 1000)
#define BYTES_PER_RELATION 6000
#define BYTES_PER_LOCK 800

static const char *const headings[] = {"Tables",       "Indexes",   "Sequences",    "Views",
                                       "Foreign keys", "Functions", "Large objects"};

/* A column for each heading, and then all relations.  Schema 99 is pg_toast. */
static const char counts_query[] =
    "SELECT count(CASE WHEN relkind IN ('r', 'p', 'f') THEN 1 END),"
    " count(CASE WHEN relkind IN ('i', 'I') AND relnamespace <> 99 THEN 1 END),"
    " count(CASE WHEN relkind = 'S' THEN 1 END), count(CASE WHEN relkind IN ('v', 'm') THEN 1 END),"
    " (SELECT count(*) FROM pg_constraint WHERE contype = 'f'),"
    " (SELECT count(*) FROM pg_proc WHERE oid >= " SQL_FIRST_USER_OID "),"
    " (SELECT count(*) FROM pg_largeobject_metadata), count(*) FROM pg_class WHERE oid >= " SQL_FIRST_USER_OID;

static const char *name_of(const Rows *databases, uint32_t oid)
{
    for (size_t i = 0; i < databases->count; i++)
        if (rows_number(databases, i, 0) == oid)
            return rows_text(databases, i, 1);
    return NULL;
}

/* The files of a running server lag behind, so this also corrects the count that came from them. */
static bool describe_database(const Cluster *old, const char *name, DatabaseCount *count, Buf *out,
                              Error *error)
{
    Rows rows = {0};

    if (!cluster_query(old, name, counts_query, &rows, error))
        return false;
    for (size_t i = 0; i < lengthof(headings); i++)
        buf_format(out, "%*s", (int)MAX_OF(span_of(headings[i]).length, 7) + 2,
                   rows_text(&rows, 0, i));
    buf_add_text(out, "  ");
    quote_printable(out, span_of(name));
    buf_add_char(out, '\n');
    count->relations = MAX_OF(count->relations, rows_number(&rows, 0, lengthof(headings)));
    rows_free(&rows);
    return true;
}

static bool describe_objects(const Cluster *old, RelationCounts *counts, Buf *out, Error *error)
{
    Rows databases = {0};
    size_t listed = 0;
    uint64_t other_relations = 0;
    bool ok =
        cluster_query(old, "template1", "SELECT oid, datname FROM pg_database WHERE datallowconn",
                      &databases, error);

    buf_add_char(out, '\n');
    for (size_t i = 0; i < lengthof(headings); i++)
        buf_format(out, "  %7s", headings[i]);
    buf_add_text(out, "  Database\n");
    vec_each (count, counts) {
        const char *name = name_of(&databases, count->oid);

        if (name != NULL && ++listed <= MOST_COUNTED)
            ok = ok && describe_database(old, name, count, out, error);
        else if (name != NULL)
            other_relations += count->relations;
    }
    if (listed > MOST_COUNTED)
        buf_format(out, "  and %zu smaller databases, with about %" PRIu64 " relations in all\n",
                   listed - MOST_COUNTED, other_relations);
    rows_free(&databases);
    return ok;
}

static bool describe(const Cluster *old, uint64_t jobs, Buf *out, Error *error)
{
    RelationCounts counts = {0};

    relation_counts_read(&counts, old->datadir);

    bool ok = describe_objects(old, &counts, out, error);
    relation_counts_sort(&counts);

    uint64_t old_locks = relation_counts_locks(&counts, jobs);
    uint64_t new_locks = locks_for_restore(old_locks, jobs);
    uint64_t bytes = jobs * BYTES_PER_JOB + old_locks * BYTES_PER_RELATION +
                     (old_locks + new_locks) * BYTES_PER_LOCK;
    buf_format(out,
               "\n  Jobs:    %" PRIu64 "\n"
               "  Locks:   room for %" PRIu64 " more on the old server and %" PRIu64
               " on the new, for the run only\n"
               "  Memory:  up to about %" PRIu64 " MB, besides the servers' shared buffers\n",
               jobs, old_locks, new_locks, bytes / 1000000);
    free(counts.items);
    return ok;
}

void check_print_sizes(const Cluster *old, uint64_t jobs)
{
    Error error = {0};
    Buf text = {0};

    if (describe(old, jobs, &text, &error))
        (void)!file_write_all(STDOUT_FILENO, text.data, text.length);
    log_error(&error, "warning");
    error_clear(&error);
    buf_free(&text);
}

static void run_stock_checks(RunContext *context, const char *live_port)
{
    Args command = {0};

    if (pg_upgrade_command(context, &command)) {
        args_add(&command, "--check");
        if (live_port != NULL)
            args_add_all(&command,
                         (char *[]){"-p", (char *)live_port, "-P",
                                    text_is(live_port, "50432") ? "50433" : "50432", NULL});
        report_enter_phase(context->report, "checks");
        pg_upgrade_run(context, &command, NULL);
    }
    args_free(&command);
}

/* pg_upgrade lists the databases first, and fails if one of them is gone when it connects. */
static bool has_lost_database(RunContext *context)
{
    Error cause = {0};

    if (context->failed_by_itself)
        cause_explain(context, &cause);

    const char *text = strstr(buf_text(&cause.message), "FATAL: ");
    bool lost =
        text != NULL && strstr(text, "database \"") != NULL &&
        (strstr(text, "does not exist") != NULL || strstr(text, "invalid database") != NULL);
    error_clear(&cause);
    return lost;
}

/* A server in use may drop databases all the time.  A cutover goes back if these checks fail later.
 */
static void repeat_stock_checks(RunContext *context, CheckRequest request)
{
    Error warning = {0};

    for (int attempt = 1; attempt <= MOST_ATTEMPTS; attempt++) {
        run_stock_checks(context, request.live_port);
        if (!has_lost_database(context))
            return;
        log_line("a database was dropped during pg_upgrade's checks%s",
                 attempt < MOST_ATTEMPTS ? ", so they are made again" : "");
    }
    if (!request.completed)
        return;
    context->failed_by_itself = false;
    error_set(&warning, "pg_upgrade's checks of the running server could not be completed");
    error_detail(&warning,
                 "Databases kept being dropped. The checks are made again in the outage.");
    report_warn(context->report, NULL, &warning);
    error_clear(&warning);
}

RunResult check_run(const UpgradeOptions *options, CheckRequest request, Report *report,
                    Error *error)
{
    RunContext context = {.options = options, .report = report, .error = error};
    const char *kit = options->settings.standby_kit;
    Cluster new = options->new;

    /* The new cluster is asked only if it is unused. */
    if (!situation_is_unused(&new))
        new.datadir = NULL;
    if (run_context_open(&context) && (kit == NULL || pack_check_room(kit, &options->old, error)))
        repeat_stock_checks(&context, request);
    if (context.status < 128 && run_context_may_ask_old(&context))
        preflight_run(&(Preflight){.old = &options->old,
                                   .new = &new,
                                   .target = options->new.datadir,
                                   .transfer = options->transfer,
                                   .recreates_slots = request.completed,
                                   .private_directory = context.run_directory,
                                   .report = report});
    run_context_take_signal(&context);
    run_context_clean_up(&context);
    if (context.failed_by_itself && !error_is_set(error)) {
        pg_upgrade_explain(&context);
        new_cluster_diagnose(&context);
    } else if (!error_is_set(error)) {
        report_count_failures(report, error);
    }
    return run_context_close(&context);
}
