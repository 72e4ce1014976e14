/* Messages on stderr.  A closed stderr is ignored: there is nowhere left to complain. */
#ifndef BASE_LOG_H
#define BASE_LOG_H

#include "base/error.h"

void log_error(const Error *error, const char *level);
void log_line(const char *format, ...) PRINTF_LIKE(1, 2);

#endif
