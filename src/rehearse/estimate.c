#include "rehearse/estimate.h"

#include <inttypes.h>

#include "base/quote.h"
#include "report/summary.h"

/*
 * Steps of pg_upgrade that a rehearsal does not take.  Preparing the new cluster overlaps with
 * the dumps; the rest is stopping and starting servers.  Both cost about the same on any schema,
 * and are counted in runs of initdb so that they follow the speed of the machine.
 */
#define PREPARATION_IN_INITDBS 2.5
#define CLOSING_IN_INITDBS 1.0

/* For each file that it links, pg_upgrade also looks for two forks and a second segment. */
#define TRANSFER_IN_LINKS 2.0

#define MEGABYTE 1e6

void estimate_downtime(Report *report, bool staged, bool digests)
{
    double unit = report_phase_seconds(report, ESTIMATE_INITDB);
    double both = report_phase_seconds(report, ESTIMATE_DUMP_AND_RESTORE);
    double restore = 0;
    double dump = report_phase_seconds(report, "dump");
    double around =
        report_phase_seconds(report, ESTIMATE_CHECKS) +
        report_phase_seconds(report, ESTIMATE_LIST) + report_phase_seconds(report, ESTIMATE_SYNC) +
        report_phase_seconds(report, ESTIMATE_LINK) * TRANSFER_IN_LINKS + unit * CLOSING_IN_INITDBS;
    double removal = report_phase_seconds(report, ESTIMATE_REMOVE);
    double preparation = unit * PREPARATION_IN_INITDBS;
    double refresh = 0;
    double survey = 0;

    /* Setting the values takes about as long as checking them. */
    vec_each (each, &report->databases) {
        const DatabaseReport *database = *each;

        survey = MAX_OF(survey, database->survey.end - database->survey.start);
        restore += database->restore.end - database->restore.start;
        refresh += database->statistics.end - database->statistics.start +
                   3 * (database->verify.end - database->verify.start);
    }

    /* In an upgrade a survey runs beside its dump, and not before it. */
    if (report->settings->jobs > 1)
        both -= MIN_OF(survey, dump);

    /* The phase includes the wait for a late dump; the sum counts overlapping restores twice. */
    restore = MIN_OF(restore, report_phase_seconds(report, "restore"));
    report->rehearsal.downtime = around + MAX_OF(both, preparation + restore) + removal;

    /* A stage has no files that pg_upgrade would have to remove first. */
    if (staged)
        report->rehearsal.staged_downtime =
            around + MAX_OF(digests ? 0 : dump, preparation) + MIN_OF(refresh, restore);
}

void estimate_describe(const Report *report, bool passed, const char *stage, Buf *out)
{
    const RehearsalReport *rehearsal = &report->rehearsal;

    vec_each (phase, &report->phases)
        buf_format(out, "  %-20s %8.1f s\n", phase->name, phase->when.end - phase->when.start);
    buf_format(out,
               "\n  Locks:   the dump takes %" PRIu64 " of the live server's %" PRIu64 "\n"
               "  Memory:  %.0f MB in pg_hoist, %.0f MB in the largest backend\n"
               "  Disk:    %.0f MB for the new catalogs and the dumps\n",
               rehearsal->dump_locks, rehearsal->lock_capacity,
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
        ".\nBasis: the phases above, on this machine under its present load, plus pg_upgrade's fixed\n"
        "steps. Add your own stop and start of the service, and without --link the copying of data.\n");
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
