/* The file, the directory or the pipe that an ordinary archive comes from. */
#ifndef RESTORE_INPUT_H
#define RESTORE_INPUT_H

#include "archive/reader.h"

typedef struct Input {
    const char *path; /* NULL for standard input */
    int fd;
    bool seekable;
    Buf consumed;     /* of what has no name to be read by again, for pg_restore */
    Major dump_major; /* as reader_dump_major() gives it, but also of a tar archive */
} Input;

/* Opens the input, and feeds the reader up to the end of the table of contents. */
ReadStatus input_read_contents(Input *input, ArchiveReader *reader);

/* Makes standard input a pipe that gives the whole archive again, what was consumed included. */
bool input_rewind(const Input *input) MUST_CHECK;

#endif
