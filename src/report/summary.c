#include "report/summary.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/quote.h"
#include "report/report_file.h"

/* A quicker object is not worth the operator's attention. */
#define NOTABLE_SECONDS 1.0

void summary_count_paths(const Report *report, Buf *out)
{
    size_t staged = 0;
    size_t patched = 0;

    vec_each (database, &report->databases) {
        staged += text_is((*database)->path, "stage");
        patched += (*database)->patched_entries > 0;
    }
    buf_format(out, "%zu taken from the stage, %zu more with schema changes, %zu restored",
               staged - patched, patched, report->databases.count - staged);
}

void summary_print_times(const Report *report)
{
    static const char *const phases[] = {"initdb",  "proof",    "checks", "dump",
                                         "restore", "transfer", "switch", "standby kit"};
    const SlowObject *slowest = report->slowest.items;
    size_t objects = 0;
    bool carried = false;
    Buf text = {0};

    vec_each (database, &report->databases) {
        objects += (*database)->entries;
        carried |= report->settings->carry_statistics && (*database)->statistics.start > 0;
    }
    clock_describe(report_now(report), &text);
    if (report->switched)
        log_line("upgraded %zu databases by a switch to the stage, in %s", report->databases.count,
                 text.data);
    else
        log_line("upgraded%s %zu databases, with %zu objects, in %s",
                 report->differences > 0 ? "" : " and verified", report->databases.count, objects,
                 text.data);
    buf_truncate(&text, 0);
    summary_count_paths(report, &text);
    if (report->settings->stage != NULL && !report->switched)
        log_line("databases: %s", text.data);
    buf_truncate(&text, 0);
    for (size_t i = 0; i < lengthof(phases); i++) {
        if (report_phase_seconds(report, phases[i]) > 0) {
            buf_separate(&text, ", ");
            buf_format(&text, "%s ", phases[i]);
            clock_describe(report_phase_seconds(report, phases[i]), &text);
        }
    }
    if (!report->is_cutover || !report->switched)
        log_line("time: %s%s", buf_text(&text),
                 report->pipelined && !report->switched ? "; dump and restore overlap" : "");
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

static void print(int fd, Buf *text)
{
    (void)!file_write_all(fd, text->data, text->length);
    buf_free(text);
}

void summary_print_changes(const Report *report, int fd)
{
    Buf text = {0};
    Buf line = {0};

    vec_each (change, &report->changes) {
        buf_format(&line, "%s", change->parameter);
        if (change->file != NULL)
            buf_format(&line, " (%s:%zu)", change->file, change->line);
        buf_format(&line, ": %s", change->detail);
        quote_line(&text, "  configuration: ", line.data);
        buf_free(&line);
    }
    print(fd, &text);
}

static void print_finding(const FailureReport *finding, const char *label)
{
    Buf text = {0};
    Buf hint = {0};

    quote_line(&text, label, finding->message);
    buf_add_replacing(&hint, span_of(finding->hint), "\n", " ");
    if (hint.length > 0)
        quote_line(&text, "    ", hint.data);
    buf_free(&hint);
    print(STDOUT_FILENO, &text);
}

void summary_print_findings(const Report *report)
{
    if (report->changes.count + report->warnings.count + report->failures.count > 0)
        (void)!file_write_all(STDOUT_FILENO, "\n", 1);
    summary_print_changes(report, STDOUT_FILENO);
    vec_each (warning, &report->warnings)
        print_finding(warning, "  warning: ");
    vec_each (failure, &report->failures)
        print_finding(failure, "  failed: ");
}

void summary_print_result(Report *report, const Error *error)
{
    report_write_or_warn(report, error_is_set(error) ? error : NULL);
    log_error(error, "error");
}
