/* Reads a standby kit once, from a file or a pipe, into a new data directory. */
#ifndef KIT_READER_H
#define KIT_READER_H

#include "base/map.h"
#include "kit/kit.h"

typedef struct KitReader {
    KitManifest manifest;       /* of the present part */
    VEC(KitDatabase) databases; /* whose directories have been made, and perhaps removed again */
    Args replaced;              /* the paths at which this part has found a file already */

    int fd;
    struct archive *tar;
    Map made; /* by relative path: whether it is a directory of this kit */
    Buf checksums;
    char *buffer;
    Arena arena;
} KitReader;

/* Reads as far as the manifest; "-" is standard input.  Call kit_reader_close() either way. */
bool kit_reader_open(KitReader *reader, const char *path, Error *error) MUST_CHECK;

/*
 * Applies the present part, and compares its checksums.  It writes to no file that exists.  Each
 * tablespace goes where the cluster in "old_datadir" has it, and the control file under
 * CONTROL_FILE_UNFINISHED.
 */
bool kit_reader_extract(KitReader *reader, const char *datadir, const char *old_datadir,
                        Error *error) MUST_CHECK;

/* After a part that is not the last: waits for the next one, and reads its manifest. */
bool kit_reader_next(KitReader *reader, Error *error) MUST_CHECK;

void kit_reader_close(KitReader *reader);

#endif
