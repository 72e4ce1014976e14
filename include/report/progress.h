/*
 * Shows on standard error how far a run has come: on a terminal as a display below the cursor,
 * and elsewhere as a line every few seconds.
 */
#ifndef REPORT_PROGRESS_H
#define REPORT_PROGRESS_H

#include "report/report.h"

typedef struct Progress {
    const Report *report;
    bool on_terminal;
    bool coloured;
    bool drawn;
    double last_line;

    Buf step;      /* the line that pg_upgrade has begun and not ended */
    bool mid_line; /* that line is where a line of ours would go */
} Progress;

void progress_init(Progress *progress, const Report *report);

/* Call it a few times a second.  "notes" say what is taking long. */
void progress_show(Progress *progress, const Args *notes);

/* Must precede writing another program's output to standard output or standard error. */
void progress_make_way(Progress *progress, int fd, Span output);

/* Takes pg_upgrade's standard output as it comes, to know its step. */
void progress_note_output(Progress *progress, Span output);

/* Removes the display. */
void progress_end(Progress *progress);

#endif
