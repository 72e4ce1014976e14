/* The syntax of the configuration file, which is that of postgresql.conf without its includes. */
#ifndef CLI_CONFIG_FILE_H
#define CLI_CONFIG_FILE_H

#include "base/error.h"

/* Set "rest" to the file's contents, and the others to zero. */
typedef struct ConfigReader {
    Span rest;
    size_t line; /* the number of the one that was read last */
    Buf key;
    Buf value;
    const char *complaint; /* if set, the line is malformed */
} ConfigReader;

/* Reads up to the next line that is not blank or a comment.  False at the end. */
bool config_file_next(ConfigReader *reader);
void config_file_free(ConfigReader *reader);

#endif
