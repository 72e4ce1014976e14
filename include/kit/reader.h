/* Reads a standby kit once, from a file or a pipe, into a new data directory. */
#ifndef KIT_READER_H
#define KIT_READER_H

#include "kit/kit.h"

typedef struct KitReader {
    KitManifest manifest;
    VEC(KitDatabase) databases; /* whose directories have been made */

    int fd;
    struct archive *tar;
    Buf checksums;
    char *buffer;
    Arena arena;
} KitReader;

/* Reads as far as the manifest; "-" is standard input.  Call kit_reader_close() either way. */
bool kit_reader_open(KitReader *reader, const char *path, Error *error) MUST_CHECK;

/*
 * Creates the files, none of which may exist, and compares their checksums.  Each tablespace goes
 * where the cluster in "old_datadir" has it, and the control file under CONTROL_FILE_UNFINISHED.
 */
bool kit_reader_extract(KitReader *reader, const char *datadir, const char *old_datadir,
                        Error *error) MUST_CHECK;

void kit_reader_close(KitReader *reader);

#endif
