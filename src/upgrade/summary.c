#include "upgrade/summary.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "base/quote.h"

/* A quicker object is not worth the operator's attention. */
#define NOTABLE_SECONDS 1.0

void summary_print_times(const Report *report)
{
    static const char *const phases[] = {
        "initdb",   "rehearsal",   "pause",   "catch up", "stop",  "checks", "dump",   "restore",
        "transfer", "standby kit", "reindex", "start",    "ready", "resume", "analyze"};
    const SlowObject *slowest = report->slowest.items;
    size_t objects = 0;
    bool carried = false;
    Buf text = {0};

    vec_each (database, &report->databases) {
        objects += (*database)->entries;
        carried |= report->settings->carry_statistics && (*database)->statistics.start > 0;
    }
    clock_describe(report_now(report), &text);
    log_line("upgraded%s %zu databases, with %zu objects, in %s",
             report->differences > 0 ? "" : " and verified", report->databases.count, objects,
             text.data);
    buf_truncate(&text, 0);
    report_count_paths(report, &text);
    if (report->settings->stage != NULL)
        log_line("databases: %s", text.data);
    buf_truncate(&text, 0);
    for (size_t i = 0; i < lengthof(phases); i++) {
        if (report_phase_seconds(report, phases[i]) > 0) {
            buf_separate(&text, ", ");
            buf_format(&text, "%s ", phases[i]);
            clock_describe(report_phase_seconds(report, phases[i]), &text);
        }
    }
    log_line("time: %s%s", buf_text(&text), report->pipelined ? "; dump and restore overlap" : "");
    if (carried)
        log_line("the statistics of tables and columns have been carried over");
    if (slowest != NULL && slowest->seconds >= NOTABLE_SECONDS) {
        buf_truncate(&text, 0);
        clock_describe(slowest->seconds, &text);
        log_line("slowest: %s in database \"%s\", %s", slowest->object, slowest->database,
                 text.data);
    }
    buf_free(&text);
}

void summary_print(const RunContext *context, const Report *report)
{
    Arena arena = {0};
    Buf analyze = {0};

    summary_print_times(report);
    report_list_changes(report, &analyze);
    (void)!file_write_all(STDERR_FILENO, analyze.data, analyze.length);
    buf_truncate(&analyze, 0);
    if (report->differences > 0)
        log_line("warning: the verification found %zu difference%s, which --verify=warn let pass",
                 report->differences, report->differences > 1 ? "s" : "");
    quote_shell(&analyze, path_join(&arena, context->new.bindir, "vacuumdb"));
    if (context->new.endpoint.user != NULL) {
        buf_add_text(&analyze, " -U ");
        quote_shell(&analyze, context->new.endpoint.user);
    }
    if (report->kit_written)
        log_line(
            "standbys: stop each, and run \"pg_hoist standby\" there with the kit \"%s\"; the new server "
            "needs their replication slots, with WAL reserved, as soon as it has started",
            report->settings->standby_kit);
    log_line("next: see to %sany standbys, start the new cluster, and run: %s --all %s",
             context->copy_config ? "" : "the configuration and ", analyze.data,
             major_has(context->major, FEATURE_STATISTICS_TRANSFER)
                 ? "--analyze-in-stages --missing-stats-only"
             : report->settings->carry_statistics ? "--analyze-only"
                                                  : "--analyze-in-stages");
    log_line(
        "%s",
        context->transfer == TRANSFER_SWAP ? "the old cluster cannot be started again"
        : context->transfer == TRANSFER_LINK
            ? "once the new cluster has been started, the old one must not be: they share files"
            : "the old cluster is unchanged; remove it when you are satisfied with the new one");
    buf_free(&analyze);
    arena_free(&arena);
}
