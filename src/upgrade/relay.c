#include "upgrade/relay.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

/* A path may be cut between two reads.  The longest that gets replaced is a stand-in's. */
static size_t undecided_length(const RunContext *context, const Buf *text)
{
    size_t held = 0;

    for (size_t n = 1; n <= MIN_OF(text->length, strlen(context->new_standins)); n++)
        if (strncmp(text->data + text->length - n, context->run_directory,
                    MIN_OF(n, strlen(context->run_directory))) == 0)
            held = n;
    return held;
}

/* A notice of ours may come at any time, and must not land in the middle of a line. */
static size_t unfinished_length(int fd, const Buf *text)
{
    const char *end = memrchr(buf_text(text), '\n', text->length);

    if (!isatty(fd) || !isatty(STDERR_FILENO))
        return 0;
    return end ? text->length - (size_t)(end + 1 - text->data) : text->length;
}

int relay_write(Relay *relay, int fd, Span bytes, bool last)
{
    Buf *text = &relay->unprinted[fd == STDERR_FILENO];
    Buf shown = {0};
    int cause = 0;

    buf_add_span(text, bytes);
    if (relay->progress != NULL && fd == STDOUT_FILENO && !last)
        progress_note_output(relay->progress, bytes);

    size_t held = MAX_OF(undecided_length(relay->context, text), unfinished_length(fd, text));
    size_t length = text->length - (last ? 0 : held);
    run_context_hide_paths(relay->context, (Span){buf_text(text), length}, &shown);
    buf_drop_front(text, length);
    if (last)
        buf_free(text);
    if (relay->context->options->output != NULL) {
        buf_add_span(relay->context->options->output, buf_span(&shown));
        buf_truncate(&shown, 0);
    }
    if (relay->progress != NULL)
        progress_make_way(relay->progress, fd, buf_span(&shown));
    if (!(fd == STDOUT_FILENO && relay->lost_stdout) &&
        !file_write_all(fd, shown.data, shown.length) && fd == STDOUT_FILENO) {
        cause = errno;
        relay->lost_stdout = true;
    }
    buf_free(&shown);
    return cause;
}
