#include "switch/reset.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "cluster/datadir.h"
#include "cluster/slru.h"
#include "io/capture.h"
#include "io/process.h"

#define TIMELINE_DIGITS 8
#define SEGMENT_DIGITS 24

/* That segment follows every LSN in the old cluster's pages.  The stage's pages have none. */
bool reset_find_first_segment(Reset *reset, const Cluster *old, Error *error)
{
    Arena arena = {0};
    Args environment = {0};
    Buf output = {0};

    process_ask_for_english(&environment);

    bool ok = capture_program(
        (char *[]){path_join(&arena, old->bindir, "pg_resetwal"), "-n", (char *)old->datadir, NULL},
        environment.items, &output, error);
    Span name = span_after(buf_span(&output), "First log segment after reset:");
    span_skip(&name, " ");
    if (ok && (name.start == NULL || strspn(name.start, "0123456789ABCDEF") != SEGMENT_DIGITS))
        ok = error_set(error, "could not find the next WAL segment in the output of pg_resetwal");
    if (ok)
        (void)snprintf(reset->first_segment, sizeof(reset->first_segment), "00000001%.*s",
                       SEGMENT_DIGITS - TIMELINE_DIGITS, name.start + TIMELINE_DIGITS);
    args_free(&environment);
    buf_free(&output);
    arena_free(&arena);
    return ok;
}

/* The stage may have used more XIDs than an idle old server, and its frozen XIDs must be past. */
static uint64_t next_xid_of(const Reset *reset)
{
    return MAX_OF(reset->counters.next_xid, reset->stage_next_xid);
}

static bool extend_file(const char *path, off_t size, unsigned mode, Error *error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    struct stat status;
    bool ok = (fd >= 0 && fchmod(fd, mode) == 0 && fstat(fd, &status) == 0 &&
               (status.st_size >= size || (ftruncate(fd, size) == 0 && fsync(fd) == 0))) ||
              error_file(error, "extend file", path);

    if (fd >= 0)
        close(fd);
    return ok;
}

/* The server adds a page only for the first XID on it, and reads that of the next XID at its start.
 */
bool reset_extend_status(const Reset *reset, const char *datadir, Error *error)
{
    uint64_t next_xid = next_xid_of(reset);
    uint64_t per_page = reset->page_size * SLRU_XIDS_PER_BYTE;
    uint64_t pages_per_epoch = ((uint64_t)UINT32_MAX + 1) / per_page;
    Arena arena = {0};
    const char *directory = path_join(&arena, datadir, "pg_xact");
    bool ok = true;

    for (uint64_t each = reset->counters.next_xid / per_page; ok && each <= next_xid / per_page;
         each++) {
        uint64_t page = each % pages_per_epoch;

        ok = extend_file(
            arena_format(&arena, "%s/%04" PRIX64, directory, page / SLRU_PAGES_PER_SEGMENT),
            (off_t)((page % SLRU_PAGES_PER_SEGMENT + 1) * reset->page_size),
            file_mode(datadir) & 0640, error);
    }
    ok = ok && file_sync(directory, error);
    arena_free(&arena);
    return ok;
}

/* Without -c, rows would show commit timestamps that are not theirs. */
bool reset_counters(const Reset *reset, const Cluster *new, Error *error)
{
    const Counters *old = &reset->counters;
    uint64_t next_xid = next_xid_of(reset);
    uint32_t xid = (uint32_t)next_xid;
    Args command = {0};
    Buf output = {0};

    args_format(&command, "%s/pg_resetwal", new->bindir);
    args_format(&command, "--oldest-transaction-id=%" PRIu32, old->oldest_xid);
    args_format(&command, "--next-transaction-id=%" PRIu32, xid);
    args_format(&command, "--epoch=%" PRIu64, next_xid >> 32);
    args_format(&command, "--commit-timestamp-ids=%" PRIu32 ",%" PRIu32, xid, xid);
    args_format(&command, "--multixact-offset=%" PRIu64, old->next_offset);
    args_format(&command, "--multixact-ids=%" PRIu32 ",%" PRIu32, MAX_OF(old->next_multixact, 1),
                MAX_OF(old->oldest_multixact, 1));
    args_format(&command, "--next-oid=%" PRIu32, old->next_oid);
    args_format(&command, "--next-wal-file=%s", reset->first_segment);
    if (major_has(datadir_major(new->datadir), FEATURE_CHAR_SIGNEDNESS))
        args_format(&command, "--char-signedness=%s", old->unsigned_char ? "unsigned" : "signed");
    args_add(&command, new->datadir);

    char *wal = mem_format("%s/pg_wal", new->datadir);
    bool ok = capture_detached(command.items, false, &output, error) && file_sync(wal, error);
    free(wal);
    args_free(&command);
    buf_free(&output);
    return ok;
}
