#include "upgrade/cause.h"

#include <string.h>

#include "base/file.h"
#include "io/server_log.h"

#define SERVER_LOG "pg_upgrade_server.log"
#define COMMAND "\ncommand: "
#define LONGEST_STATEMENT 500

/* psql echoes each statement before it sends it.  That of a role may hold its password. */
static void show_statement(Span before, Error *error)
{
    Span line = span_without_newlines(before);

    while (line.length > 0 && line.start[line.length - 1] != '\n')
        line.length--;
    line = span_after_last(span_without_newlines(line), "\n");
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

    Span part =
        span_after_last(buf_span(&text), text_is(name, SERVER_LOG) ? "\" start >> " : COMMAND);
    Span complaint = server_log_complaint(part);
    if (complaint.start != NULL) {
        buf_format(&error->message, ": %.*s", SPAN_ARGS(complaint));
        show_statement((Span){part.start, (size_t)(complaint.start - part.start) + 1}, error);
    }
    buf_free(&text);
    return complaint.start != NULL;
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
        server_log_add_upgrade_complaint(buf_span(&own), &error->message);
    args_free(&names);
    buf_free(&own);
    arena_free(&arena);
}
