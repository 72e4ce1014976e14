#include "copy/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "base/signals.h"
#include "base/sql.h"
#include "cluster/datadir.h"

#define CHUNK_BYTES ((size_t)256 * 1024)
#define MOST_READINGS 100

/* Up to so much WAL is copied, rather than making production write a checkpoint. */
#define MOST_EARLIER_WAL ((uint64_t)128 << 20)

/* No slot keeps the WAL, so it is copied as it is written, long before it can be recycled. */
#define FOLLOW_SECONDS 0.5

typedef struct Snapshot {
    const Cluster *live;
    Layout *layout;
    WalStream wal;
    uint64_t next_segment; /* the first that has not been copied whole */
    uint64_t position;     /* of production's WAL, when it was last asked */
    double followed_at;
    char *chunks; /* room for two */
    Error *error;
    Arena arena;
} Snapshot;

static const char *const directories[] = {"base",
                                          "global",
                                          "pg_commit_ts",
                                          "pg_dynshmem",
                                          "pg_logical/mappings",
                                          "pg_logical/snapshots",
                                          "pg_multixact/members",
                                          "pg_multixact/offsets",
                                          "pg_notify",
                                          "pg_replslot",
                                          "pg_serial",
                                          "pg_snapshots",
                                          "pg_stat",
                                          "pg_stat_tmp",
                                          "pg_subtrans",
                                          "pg_tblspc",
                                          "pg_twophase"};

FileNumber snapshot_file_of(const Rows *relations, size_t row)
{
    return (FileNumber){(uint32_t)rows_number(relations, row, 0),
                        (uint32_t)rows_number(relations, row, 1),
                        (uint32_t)rows_number(relations, row, 2)};
}

/*
 * A page that is read while the server writes it may be torn.  The WAL repairs that only with
 * full_page_writes, and never in a relation map.  So a chunk is read until two readings agree.
 */
static ssize_t read_steadily(int fd, char *chunks, off_t offset)
{
    ssize_t length = pread(fd, chunks, CHUNK_BYTES, offset);

    for (int i = 0; length > 0 && i < MOST_READINGS; i++) {
        if (pread(fd, chunks + CHUNK_BYTES, (size_t)length, offset) == length &&
            memcmp(chunks, chunks + CHUNK_BYTES, (size_t)length) == 0)
            break;
        length = pread(fd, chunks, CHUNK_BYTES, offset);
    }
    return length;
}

/* A file that is gone has been dropped, which the WAL will say too.  "found" may be NULL. */
static bool copy_file(Snapshot *snapshot, const char *name, bool *found)
{
    char *from = mem_format("%s/%s", snapshot->live->datadir, name);
    char *to = mem_format("%s/%s", snapshot->layout->datadir, name);
    int source = open(from, O_RDONLY | O_CLOEXEC);
    bool ok = source >= 0 || errno == ENOENT || error_file(snapshot->error, "open file", from);
    int target = source < 0 ? -1 : open(to, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    ssize_t length = (ssize_t)CHUNK_BYTES;

    for (off_t offset = 0; ok && source >= 0 && length == (ssize_t)CHUNK_BYTES; offset += length) {
        length = read_steadily(source, snapshot->chunks, offset);
        ok = (length >= 0 || error_file(snapshot->error, "read file", from)) &&
             ((target >= 0 && file_write_all(target, snapshot->chunks, (size_t)length)) ||
              error_file(snapshot->error, "write file", to));
    }
    if (found != NULL)
        *found = source >= 0;
    if (source >= 0)
        close(source);
    if (target >= 0)
        close(target);
    free(from);
    free(to);
    return ok;
}

/* No page on production's disk is newer than this position. */
static bool ask_position(Snapshot *snapshot)
{
    Rows rows = {0};
    bool ok =
        query_one(&snapshot->live->endpoint, "template1",
                  major_has(snapshot->layout->major, FEATURE_XACT_DIRECTORY)
                      ? "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()"
                        " ELSE pg_current_wal_flush_lsn() END"
                      : "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_xlog_replay_location()"
                        " ELSE pg_current_xlog_location() END",
                  &rows, snapshot->error);

    snapshot->position = control_parse_position(rows_text(&rows, 0, 0));
    snapshot->followed_at = clock_now();
    rows_free(&rows);
    return ok;
}

/* One that is missing is noticed when the WAL is read. */
static bool copy_segments(Snapshot *snapshot, uint64_t end)
{
    const char *directory = datadir_of_wal(&snapshot->arena, snapshot->live->datadir);
    bool ok = true;

    for (; ok && snapshot->next_segment < end; snapshot->next_segment++) {
        char *path = wal_stream_find_segment(&snapshot->wal, directory, snapshot->next_segment);

        ok = signals_check(snapshot->error) &&
             (path == NULL || copy_file(snapshot, path_below(path, snapshot->live->datadir), NULL));
        free(path);
    }
    return ok;
}

static bool follow_wal(Snapshot *snapshot)
{
    return clock_now() < snapshot->followed_at + FOLLOW_SECONDS ||
           (signals_check(snapshot->error) && ask_position(snapshot) &&
            copy_segments(snapshot, snapshot->position / snapshot->wal.segment_bytes));
}

static bool copy_directory(Snapshot *snapshot, const char *directory, const char *suffix)
{
    Args names = {0};
    bool ok = file_make_directories(
        path_join(&snapshot->arena, snapshot->layout->datadir, directory), 0700, snapshot->error);

    (void)!file_list(path_join(&snapshot->arena, snapshot->live->datadir, directory), &names);
    vec_each (name, &names)
        if (ok && (suffix == NULL || text_is(strrchr(*name, '.'), suffix)))
            ok = copy_file(snapshot, path_join(&snapshot->arena, directory, *name), NULL) &&
                 follow_wal(snapshot);
    args_free(&names);
    return ok;
}

/* Recovery builds an unlogged relation from its init fork.  It needs none of the maps. */
static bool copy_relation(Snapshot *snapshot, FileNumber file, bool unlogged)
{
    bool ok = layout_add_relation(snapshot->layout, file, CONTENTS_ALL, snapshot->error);
    bool found = true;
    Buf name = {0};

    for (unsigned segment = 0; ok && found; segment++) {
        buf_truncate(&name, 0);
        layout_place(snapshot->layout, file, &name);
        buf_format(&name, "/%" PRIu32 "%s", file.relation, unlogged ? "_init" : "");
        if (segment > 0)
            buf_format(&name, ".%u", segment);
        ok = copy_file(snapshot, name.data, &found) && follow_wal(snapshot);
    }
    buf_free(&name);
    return ok;
}

static bool copy_beside(Snapshot *snapshot, FileNumber place, const char *name)
{
    Buf path = {0};

    layout_place(snapshot->layout, place, &path);
    buf_format(&path, "/%s", name);

    bool ok = layout_make_place(snapshot->layout, place, snapshot->error) &&
              copy_file(snapshot, path.data, NULL);
    buf_free(&path);
    return ok;
}

/* The shared catalogs are copied with the first database.  One that is dropped meanwhile is left
 * out. */
static bool copy_database(Snapshot *snapshot, const char *name, FileNumber place)
{
    Rows relations = {0};
    bool ok = query_one(&snapshot->live->endpoint, name,
                        SNAPSHOT_RELATIONS("relpersistence = 'u'") " AND " SNAPSHOT_HAS_CONTENTS,
                        &relations, snapshot->error);

    if (!ok && cluster_has_dropped(snapshot->live, place.database)) {
        error_clear(snapshot->error);
        return true;
    }
    layout_add_database(snapshot->layout, place.database, place.tablespace);
    ok = ok && copy_beside(snapshot, place, "PG_VERSION") &&
         copy_beside(snapshot, place, "pg_filenode.map");
    for (size_t i = 0; ok && i < relations.count; i++)
        if (layout_contents(snapshot->layout, snapshot_file_of(&relations, i)) == CONTENTS_NONE)
            ok = copy_relation(snapshot, snapshot_file_of(&relations, i),
                               text_is(rows_text(&relations, i, 3), "t"));
    rows_free(&relations);
    return ok;
}

/* pg_upgrade never connects to one that takes no connections, such as template0. */
static bool copy_databases(Snapshot *snapshot, const Map *left_out)
{
    Rows databases = {0};
    bool ok = query_one(&snapshot->live->endpoint, "template1",
                        "SELECT dattablespace, oid, 0, datname FROM pg_database"
                        " WHERE " SQL_TAKES_CONNECTIONS,
                        &databases, snapshot->error);

    for (size_t i = 0; ok && i < databases.count; i++) {
        FileNumber place = snapshot_file_of(&databases, i);

        if (map_get(left_out, map_key(&place.database)) == MAP_NONE)
            ok = copy_database(snapshot, rows_text(&databases, i, 3), place);
    }
    rows_free(&databases);
    return ok && copy_file(snapshot, "global/pg_filenode.map", NULL);
}

/* Recovery begins at the checkpoint that this file names, so it is copied before any other. */
static bool copy_control(Snapshot *snapshot, Control *control)
{
    control_free(control);
    return copy_file(snapshot, CONTROL_FILE, NULL) &&
           control_read(control, snapshot->live->bindir, snapshot->layout->datadir,
                        snapshot->error);
}

/* A standby cannot begin later than its primary's last checkpoint.  Replay may write as much again.
 */
static bool has_room_for_wal(const Snapshot *snapshot, const Control *control, uint64_t other_bytes)
{
    uint64_t redo = control_position(control, CONTROL_REDO);
    uint64_t needed =
        other_bytes + 2 * (MAX_OF(snapshot->position, redo) - redo + control->wal_segment_bytes);
    uint64_t available = file_free_space(snapshot->layout->directory);

    if (available >= needed)
        return true;
    error_set(snapshot->error, "too little free space for the WAL since the last checkpoint");
    error_detail(snapshot->error, "It may need %" PRIu64 " MB, and %" PRIu64 " MB are free.",
                 needed / 1000000, available / 1000000);
    return error_hint(
        snapshot->error,
        "Run CHECKPOINT on the primary, or choose another place with TMPDIR or --stage.");
}

static bool begin(Snapshot *snapshot, SnapshotRequest request, Control *control)
{
    Layout *layout = snapshot->layout;
    Arena *arena = &layout->arena;
    bool ok = true;

    for (size_t i = 0; ok && i < lengthof(directories); i++)
        ok = file_make_directories(path_join(arena, layout->datadir, directories[i]), 0700,
                                   snapshot->error);
    ok = ok && copy_file(snapshot, "PG_VERSION", NULL) && copy_control(snapshot, control) &&
         ask_position(snapshot);
    if (ok && (request.checkpoint ||
               snapshot->position > control_position(control, CONTROL_REDO) + MOST_EARLIER_WAL))
        ok = query_one(&snapshot->live->endpoint, "template1", "CHECKPOINT", NULL,
                       snapshot->error) &&
             copy_control(snapshot, control);
    if (!ok || !has_room_for_wal(snapshot, control, request.spare_bytes))
        return false;

    uint32_t timeline = (uint32_t)control_number(control, CONTROL_TIMELINE);
    layout->catalog_version = control_value(control, CONTROL_CATALOG_VERSION, arena);
    snapshot->wal =
        (WalStream){.directory = datadir_of_wal(arena, layout->datadir),
                    .segment_bytes = control->wal_segment_bytes,
                    .page_bytes = control_number(control, CONTROL_WAL_PAGE),
                    .first_timeline = timeline,
                    .last_timeline = MAX_OF(
                        timeline, (uint32_t)control_number(control, CONTROL_RECOVERY_TIMELINE))};
    snapshot->next_segment = control_position(control, CONTROL_REDO) / control->wal_segment_bytes;
    snapshot->followed_at = 0;
    return file_make_directories(path_join(arena, snapshot->wal.directory, "archive_status"), 0700,
                                 snapshot->error) &&
           follow_wal(snapshot) &&
           copy_directory(snapshot, path_name(snapshot->wal.directory), ".history");
}

/* A standby may have written a page for the record that it is still replaying. */
static bool finish_wal(Snapshot *snapshot, WalRange *range)
{
    const Cluster *live = snapshot->live;
    Control now = {0};
    bool ok =
        ask_position(snapshot) && control_read(&now, live->bindir, live->datadir, snapshot->error);

    if (ok) {
        range->end = MAX_OF(snapshot->position, control_position(&now, CONTROL_RECOVERY_POINT));
        ok = copy_segments(snapshot, (range->end - 1) / snapshot->wal.segment_bytes + 1);
    }
    control_free(&now);
    return ok;
}

bool snapshot_take(SnapshotRequest request, Layout *layout, uint64_t *end, Error *error)
{
    Snapshot snapshot = {.live = request.live,
                         .layout = layout,
                         .chunks = mem_alloc(2, CHUNK_BYTES),
                         .error = error};
    Control control = {0};
    WalRange range = {0};
    bool ok =
        begin(&snapshot, request, &control) && copy_databases(&snapshot, request.left_out) &&
        copy_directory(&snapshot,
                       major_has(layout->major, FEATURE_XACT_DIRECTORY) ? "pg_xact" : "pg_clog",
                       NULL) &&
        copy_directory(&snapshot, "pg_multixact/offsets", NULL) &&
        copy_directory(&snapshot, "pg_multixact/members", NULL) && finish_wal(&snapshot, &range);

    if (ok) {
        range.start = control_position(&control, CONTROL_REDO);
        range.minimal =
            text_is(control_value(&control, CONTROL_WAL_LEVEL, &snapshot.arena), "minimal");
        ok = wal_filter_run(&snapshot.wal, &range, layout, error);
    }
    *end = range.end;
    control_free(&control);
    wal_stream_free(&snapshot.wal);
    free(snapshot.chunks);
    arena_free(&snapshot.arena);
    return ok;
}
