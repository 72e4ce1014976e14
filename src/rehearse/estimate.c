#include "rehearse/estimate.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/quote.h"
#include "report/summary.h"

#define MEGABYTE 1e6

/* A rehearsal has no step like a switch.  These were measured on two cores with a local disk. */
#define SWITCH_SECONDS 0.4
#define SWITCH_SECONDS_PER_DATABASE 0.03
#define SWITCH_SECONDS_PER_RELATION 25e-6

static int compare_starts(const void *a, const void *b)
{
    double left = ((const PhaseReport *)a)->when.start;
    double right = ((const PhaseReport *)b)->when.start;

    return (left > right) - (left < right);
}

void estimate_order_phases(Report *report)
{
    vec_each (phase, &report->phases)
        if (text_is(phase->name, "prepare"))
            phase->name = "globals";
    if (report->phases.count > 0)
        qsort(report->phases.items, report->phases.count, sizeof(PhaseReport), compare_starts);
}

void estimate_downtime(Report *report, bool staged, bool switches)
{
    double sync = report_phase_seconds(report, ESTIMATE_SYNC);
    double dump = report_phase_seconds(report, "dump");
    double refresh = 0;

    report->rehearsal.downtime = report_phase_seconds(report, ESTIMATE_UPGRADE) -
                                 report_phase_seconds(report, ESTIMATE_SAVING) + sync;

    /* Comparing the dumps and setting the values each take about as long as the verification. */
    vec_each (database, &report->databases)
        refresh += 3 * ((*database)->verify.end - (*database)->verify.start);
    if (!staged)
        return;

    report->rehearsal.changed_downtime = MAX_OF(dump, report_phase_seconds(report, "checks") +
                                                          report_phase_seconds(report, "prepare")) +
                                         MIN_OF(refresh, report_phase_seconds(report, "restore")) +
                                         report_phase_seconds(report, "transfer");

    /* Without a cutover to work ahead, a switch reads all catalogs and links all files itself. */
    report->rehearsal.staged_downtime =
        switches ? SWITCH_SECONDS + SWITCH_SECONDS_PER_DATABASE * (double)report->databases.count +
                       SWITCH_SECONDS_PER_RELATION * (double)report->rehearsal.relations
                 : report->rehearsal.changed_downtime;
}

void estimate_describe(const Report *report, bool passed, const char *stage, Buf *out)
{
    const RehearsalReport *rehearsal = &report->rehearsal;

    vec_each (phase, &report->phases)
        buf_format(out, "  %-20s %8.1f s\n", phase->name, phase->when.end - phase->when.start);
    buf_format(out,
               "\n  Locks:   none on the live server's tables\n"
               "  Memory:  %.0f MB in pg_hoist, %.0f MB in the largest backend\n"
               "  Disk:    %.0f MB for the copy, the new catalogs and the dumps\n",
               (double)report_peak_memory() / MEGABYTE,
               (double)rehearsal->backend_memory / MEGABYTE, (double)rehearsal->disk / MEGABYTE);
    quote_line(out, "  Preloaded in the scratch server: ",
               text_is_empty(rehearsal->preloaded_libraries) ? "nothing"
                                                             : rehearsal->preloaded_libraries);
    if (!passed)
        return;
    buf_format(out, "\nExpected downtime: %.0f s with --link -j%" PRIu64,
               rehearsal->downtime + 0.49, report->settings->jobs);
    if (stage != NULL)
        buf_format(out, ", or %.0f s with the stage", rehearsal->staged_downtime + 0.49);
    buf_add_text(
        out,
        ".\nBasis: the upgrade of the copy, at a low priority on this machine under its present load.\n"
        "Add your own stop and start of the service, and without --link the copying of data.\n");
    if (stage != NULL) {
        Buf word = {0};

        buf_add_text(out, "Databases: ");
        summary_count_paths(report, out);
        buf_add_text(out, ".\n");
        quote_shell(&word, stage);
        quote_line(out, "To use the stage: pg_hoist upgrade ... --stage ", word.data);
        buf_free(&word);
    }
}
