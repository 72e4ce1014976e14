#include "restore/listing.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "io/capture.h"
#include "io/process.h"

/* Every line is a comment, or begins with an id and a semicolon.  No name can break a line. */
static bool parse(Span rest, IndexVec *ids, Error *error)
{
    Span line;
    Span number;
    uint64_t id;

    while (span_split(&rest, '\n', &line)) {
        if (line.length == 0 || line.start[0] == ';')
            continue;
        if (!span_split(&line, ';', &number) || !span_to_uint(number, INT32_MAX, &id))
            return error_set(error, "a line of its list does not begin with an entry's number");
        vec_push(ids, (uint32_t)id);
    }
    return true;
}

bool listing_run(const char *program, const Args *options, const Input *input, IndexVec *ids,
                 Error *error)
{
    Args arguments = {0};
    Buf output = {0};
    Buf copy = {0};
    bool ok = true;
    int fd = -1;

    /* A listing needs only the table of contents, and of a pipe that is all there is so far. */
    if (input->consumed.length > 0) {
        fd = memfd_create("contents", 0);
        ok = (fd >= 0 && file_write_all(fd, input->consumed.data, input->consumed.length)) ||
             error_file(error, "copy", "the table of contents");
        buf_format(&copy, "/dev/fd/%d", fd);
    }
    args_add_all(&arguments, (char *[]){(char *)program, "--list", NULL});
    vec_each (option, options)
        args_add(&arguments, *option);
    args_add_all(&arguments, (char *[]){"--", copy.data ? copy.data : (char *)input->path, NULL});
    ok = ok &&
         capture_run(arguments.items, (CaptureOptions){.shares_stdio = true}, &output, error) &&
         parse(buf_span(&output), ids, error);
    if (!ok) {
        buf_truncate(&error->detail, 0);
        error_prefix(error, "could not select from the archive: ");
        error_detail(error, "\"%s\" was asked for the list. Nothing was restored.", program);
    }
    if (fd >= 0)
        close(fd);
    args_free(&arguments);
    buf_free(&output);
    buf_free(&copy);
    return ok;
}
