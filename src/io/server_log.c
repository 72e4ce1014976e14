#include "io/server_log.h"

#include <string.h>

#define MOST_LINES 20

static const char *find(Span text, const char *word)
{
    return memmem(text.start, text.length, word, strlen(word));
}

Span server_log_complaint(Span log)
{
    static const char *const levels[] = {
        "FATAL:  ", "PANIC:  ", "ERROR:  ", "error: ", "postgres: "};
    Span line;

    while (span_split(&log, '\n', &line)) {
        for (size_t i = 0; i < lengthof(levels); i++) {
            const char *start = find(line, levels[i]);

            if (start != NULL)
                return (Span){start, line.length - (size_t)(start - line.start)};
        }
    }
    return (Span){0};
}

/* A mistake in a file is only logged, and the error that follows does not say what it was. */
void server_log_explain(Span log, Error *error)
{
    static const char *const routine[] = {"starting PostgreSQL", "listening on", "is shut down",
                                          "background worker", "max_worker_processes"};
    Span complaint = server_log_complaint(log);
    size_t shown = 0;
    Span line;

    if (complaint.start == NULL)
        return;
    error_set(error, "%.*s", SPAN_ARGS(complaint));
    while (shown < MOST_LINES && span_split(&log, '\n', &line)) {
        bool telling = line.length > 0 && server_log_complaint(line).start != complaint.start;

        for (size_t i = 0; i < lengthof(routine); i++)
            telling = telling && find(line, routine[i]) == NULL;
        if (telling) {
            error_detail(error, "%.*s", SPAN_ARGS(line));
            shown++;
        }
    }
}

/*
 * pg_upgrade's message follows the word that ends a failed check, or else is what the last
 * paragraph holds after the checks that passed.
 */
void server_log_add_upgrade_complaint(Span log, Buf *message)
{
    Span rest = span_after(log, "fatal\n");

    if (rest.start == NULL && (rest = span_after(log, "failed check: ")).start != NULL)
        rest = span_after(rest, "\n");
    if (rest.start == NULL)
        rest = span_after_last(span_after_last(span_without_newlines(log), "\n\n"), " ok\n");
    if (rest.start == log.start)
        return;

    const char *start = rest.start + strspn(rest.start, "\n");
    const char *end = start;
    while (*end != '\0' && !text_starts_with(end, ".\n") &&
           !(text_starts_with(end, ". ") && !(end - start > 2 && end[-2] == '.')) &&
           !text_starts_with(end, "\n\n"))
        end++;
    buf_add_text(message, ": ");
    buf_add_replacing(message, span_without_newlines((Span){start, (size_t)(end - start)}), "\n",
                      " ");
}
