/* CRC-32, which detects damage but not tampering. */
#ifndef STAGE_CHECKSUM_H
#define STAGE_CHECKSUM_H

#include "base/buf.h"

uint32_t checksum_add(uint32_t checksum, Span bytes);

/* Of a file's contents, or of the names and contents of all below a directory.  Thread-safe. */
bool checksum_of_path(const char *path, uint32_t *checksum) MUST_CHECK;

#endif
