#include "report/progress.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/quote.h"
#include "base/terminal.h"

#define LINE_SECONDS 5.0
#define MOST_DATABASES 6
#define MOST_NOTES 8

#define BOLD "\033[1m"
#define YELLOW "\033[33m"
#define PLAIN "\033[m"
#define DOWN_SCROLLING "\033D"
#define SAVE_CURSOR "\0337"
#define RESTORE_CURSOR "\0338"
#define WRAP_OFF "\033[?7l"
#define WRAP_ON "\033[?7h"

void progress_init(Progress *progress, const Report *report)
{
    *progress = (Progress){
        .report = report,
        .on_terminal =
            report->settings->progress == PROGRESS_AUTO && terminal_is_capable(STDERR_FILENO),
        .coloured = text_is_empty(getenv("NO_COLOR")),
        .last_line = report_now(report),
    };
}

static bool is_under_way(Interval interval)
{
    return interval.start > 0 && interval.end == 0;
}

static void describe_tally(const Tally *tally, double now, Buf *out)
{
    double elapsed = now - tally->start;

    buf_format(out, "%zu of %zu objects", tally->objects_done, tally->objects);
    if (tally->share_done <= 0 || elapsed <= 0)
        return;
    buf_format(out, ", %.0f/s, ", (double)tally->objects_done / elapsed);
    clock_describe(elapsed / tally->share_done - elapsed, out);
    buf_add_text(out, " left");
}

/* False if nothing is being done for the database. */
static bool describe_database(const DatabaseReport *database, double now, Buf *out)
{
    buf_format(out, "database \"%s\": ", database->name);
    if (is_under_way(database->dump))
        buf_add_text(out, "dumping");
    else if (!is_under_way(database->restore))
        buf_add_text(out, "surveying");
    else if (database->verify.start > 0)
        buf_add_text(out, "verifying");
    else if (database->tally.objects_done < database->tally.objects)
        describe_tally(&database->tally, now, out);
    else
        buf_add_text(out, database->statistics.start > 0 ? "importing statistics" : "restoring");
    return is_under_way(database->dump) || is_under_way(database->survey) ||
           is_under_way(database->restore);
}

static void describe_run(const Progress *progress, double now, Buf *out)
{
    const Report *report = progress->report;
    size_t restored = 0;
    bool dumping = false;
    bool restoring = false;

    vec_each (database, &report->databases) {
        restored += (*database)->restore.end > 0;
        dumping |= is_under_way((*database)->dump) || is_under_way((*database)->survey);
        restoring |= is_under_way((*database)->restore);
    }
    buf_add_text(out, dumping && restoring          ? "dump and restore"
                      : dumping                     ? "dump"
                      : report->phase && !restoring ? report->phase
                                                    : "restore");
    buf_add_text(out, ", ");
    clock_describe(now, out);
    buf_add_text(out, " so far");
    if ((dumping || restoring) && report->databases.count > 1)
        buf_format(out, ", %zu of %zu databases restored", restored, report->databases.count);

    Span step = buf_span(&progress->step);
    while (step.length > 0 && step.start[step.length - 1] == ' ')
        step.length--;
    if (!dumping && !restoring && step.length > 0)
        buf_format(out, "; pg_upgrade: %.*s", SPAN_ARGS(step));
}

static void list_parts(const Progress *progress, double now, Args *parts)
{
    Buf text = {0};

    describe_run(progress, now, &text);
    args_add(parts, text.data);
    vec_each (database, &progress->report->databases) {
        buf_truncate(&text, 0);
        if (parts->count <= MOST_DATABASES && describe_database(*database, now, &text))
            args_add(parts, text.data);
    }
    buf_free(&text);
}

/* A tab, which a name may hold, is a control character too. */
static void add_printable(Buf *out, const char *text)
{
    Buf spaced = {0};

    buf_add_replacing(&spaced, span_of(text), "\t", " ");
    quote_printable(out, buf_span(&spaced));
    buf_free(&spaced);
}

/* The cursor returns to where it was. */
static void draw(const Progress *progress, const Args *parts, size_t first_note, Buf *out)
{
    unsigned rows = terminal_rows(STDERR_FILENO);
    size_t count = rows > 1 ? MIN_OF(parts->count, rows - 1) : parts->count;

    for (size_t i = 0; i < count; i++)
        buf_add_text(out, DOWN_SCROLLING);
    buf_format(out, "\033[%zuA" TERMINAL_ERASE_BELOW SAVE_CURSOR WRAP_OFF, count);
    for (size_t i = 0; i < count; i++) {
        bool emphasis = progress->coloured && (i == 0 || i >= first_note);

        buf_format(out, "\r\n%s%s",
                   !emphasis ? ""
                   : i == 0  ? BOLD
                             : YELLOW,
                   i == 0 ? "pg_hoist: " : "  ");
        add_printable(out, parts->items[i]);
        buf_add_text(out, emphasis ? PLAIN : "");
    }
    buf_add_text(out, WRAP_ON RESTORE_CURSOR);
}

static void write_line(const Progress *progress, const Args *parts, Buf *out)
{
    time_t now = time(NULL);
    struct tm local;
    char stamp[64];

    if (localtime_r(&now, &local) == NULL ||
        strftime(stamp, sizeof(stamp), "%Y-%m-%d %H:%M:%S %z", &local) == 0)
        stamp[0] = '\0';
    buf_format(out, "%s%s pg_hoist: ", progress->mid_line ? "\n" : "", stamp);
    vec_each (part, parts) {
        buf_add_text(out, part == parts->items ? "" : "; ");
        add_printable(out, *part);
    }
    buf_add_char(out, '\n');
}

void progress_show(Progress *progress, const Args *notes)
{
    const Settings *settings = progress->report->settings;
    double now = report_now(progress->report);
    double interval =
        settings->brief ? MAX_OF(2 * LINE_SECONDS, progress->last_line) : LINE_SECONDS;
    Args parts = {0};
    Buf out = {0};

    if (settings->progress == PROGRESS_OFF ||
        (!progress->on_terminal && now < progress->last_line + interval))
        return;
    list_parts(progress, now, &parts);

    size_t first_note = parts.count;
    for (size_t i = 0; i < MIN_OF(notes->count, MOST_NOTES); i++)
        args_add(&parts, notes->items[i]);
    if (progress->on_terminal)
        draw(progress, &parts, first_note, &out);
    else
        write_line(progress, &parts, &out);
    (void)!file_write_all(STDERR_FILENO, out.data, out.length);
    progress->drawn = progress->on_terminal;
    progress->mid_line = false;
    progress->last_line = now;
    args_free(&parts);
    buf_free(&out);
}

static void erase(Progress *progress)
{
    if (progress->drawn)
        (void)!file_write_all(STDERR_FILENO, TERMINAL_ERASE_BELOW, strlen(TERMINAL_ERASE_BELOW));
    progress->drawn = false;
}

static bool is_standard_error(int fd)
{
    struct stat one;
    struct stat other;

    return fstat(fd, &one) == 0 && fstat(STDERR_FILENO, &other) == 0 &&
           one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

void progress_make_way(Progress *progress, int fd, Span output)
{
    if (output.length == 0)
        return;
    erase(progress);
    if (is_standard_error(fd))
        progress->mid_line = output.start[output.length - 1] != '\n';
}

void progress_note_output(Progress *progress, Span output)
{
    Span line = {0};

    while (span_split(&output, '\n', &line) && output.start != NULL)
        buf_truncate(&progress->step, 0);
    buf_add_span(&progress->step, line);
}

void progress_end(Progress *progress)
{
    erase(progress);
    buf_free(&progress->step);
}
