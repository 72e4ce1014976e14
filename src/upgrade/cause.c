#include "upgrade/cause.h"

#include <string.h>

#include "base/file.h"
#include "cluster/server_log.h"

#define SERVER_LOG "pg_upgrade_server.log"
#define COMMAND "\ncommand: "
#define LONGEST_STATEMENT 500

/* The text after the first place where the mark is; "start" is NULL if it is nowhere. */
static Span after_first(Span text, const char *mark)
{
    const char *found = memmem(text.start, text.length, mark, strlen(mark));

    return found ? (Span){found + strlen(mark),
                          text.length - (size_t)(found - text.start) - strlen(mark)}
                 : (Span){0};
}

/* The text after the last such place, or all of it. */
static Span after_last(Span text, const char *mark)
{
    for (Span rest; (rest = after_first(text, mark)).start != NULL;)
        text = rest;
    return text;
}

/* psql echoes each statement before it sends it.  That of a role may hold its password. */
static void show_statement(Span before, Error *error)
{
    Span line = span_without_newlines(before);

    while (line.length > 0 && line.start[line.length - 1] != '\n')
        line.length--;
    line = after_last(span_without_newlines(line), "\n");
    if (line.length == 0 || line.start[line.length - 1] != ';')
        return;

    const char *password = memmem(line.start, line.length, " PASSWORD ", strlen(" PASSWORD "));
    size_t shown =
        MIN_OF(password ? (size_t)(password - line.start) : line.length, LONGEST_STATEMENT);
    error_detail(error, "Command was: %.*s%s", (int)shown, line.start,
                 shown < line.length ? " ..." : "");
}

/* pg_upgrade begins each program's part of a log with its command line. */
static bool blame_program(const char *directory, const char *name, Error *error)
{
    Buf text = {0};

    (void)!file_read_in(directory, name, &text);

    Span part = after_last(buf_span(&text), text_is(name, SERVER_LOG) ? "\" start >> " : COMMAND);
    Span complaint = server_log_complaint(part);
    if (complaint.start != NULL) {
        buf_format(&error->message, ": %.*s", SPAN_ARGS(complaint));
        show_statement((Span){part.start, (size_t)(complaint.start - part.start) + 1}, error);
    }
    buf_free(&text);
    return complaint.start != NULL;
}

/* Its own message follows the word that ends a failed check, or else is the last paragraph. */
static void add_own_complaint(Span log, Buf *message)
{
    Span rest = after_first(log, "fatal\n");

    if (rest.start == NULL && (rest = after_first(log, "failed check: ")).start != NULL)
        rest = after_first(rest, "\n");
    if (rest.start == NULL)
        rest = after_last(span_without_newlines(log), "\n\n");
    if (rest.start == log.start)
        return;

    const char *start = rest.start + strspn(rest.start, "\n");
    const char *end = start;
    while (*end != '\0' && !text_starts_with(end, ".\n") && !text_starts_with(end, ". ") &&
           !text_starts_with(end, "\n\n"))
        end++;
    buf_add_text(message, ": ");
    buf_add_replacing(message, span_without_newlines((Span){start, (size_t)(end - start)}), "\n",
                      " ");
}

void cause_explain(const RunContext *context, Error *error)
{
    Arena arena = {0};
    const char *directory = run_context_log_directory(context, &arena);
    bool found = false;
    Args names = {0};
    Buf own = {0};

    if (directory != NULL && file_read_in(directory, "pg_upgrade_internal.log", &own))
        (void)!file_list(directory, &names);

    /* A server that did not start is known by the command, which names its log. */
    vec_each (name, &names)
        found = found || (strstr(buf_text(&own), *name) && blame_program(directory, *name, error));
    if (!found)
        add_own_complaint(buf_span(&own), &error->message);
    args_free(&names);
    buf_free(&own);
    arena_free(&arena);
}
