#include "kit/pack.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/file.h"
#include "base/lines.h"
#include "base/map.h"
#include "base/path.h"
#include "base/tree.h"
#include "cluster/bindir.h"
#include "cluster/control.h"
#include "cluster/datadir.h"
#include "cluster/relation_count.h"

/* Round figures for a database's initial catalogs, and for a relation's share of the rest. */
#define BYTES_PER_DATABASE ((uint64_t)9 * 1000 * 1000)
#define BYTES_PER_RELATION 4096

#define BLOCK_SIZE (1024 * 1024)
#define WRITE_BACK_BYTES ((int64_t)8 * BLOCK_SIZE)

typedef struct Packer {
    const char *path;
    const Cluster *new;
    int fd;
    struct archive *tar;
    struct archive_entry *entry;
    int64_t written_back;
    Map transferred; /* by relation key: whether pg_upgrade transfers its files */
    Map databases;   /* those that were restored */
    Args segments;   /* of the WAL, that hold the last checkpoint */
    Buf checksums;
    Buf key;
    char *buffer;
    Error *error;
    Arena arena;
} Packer;

static char *temporary_name(Arena *arena, const char *path)
{
    return arena_format(arena, "%s.part", path);
}

static int create_temporary(const char *temporary, Error *error)
{
    unlink(temporary);

    int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        error_file(error, "create file", temporary);
    return fd;
}

static uint64_t expected_size(const Cluster *old, Arena *arena, Error *error)
{
    static const char *const copied[] = {"pg_xact/.", "pg_multixact/.", "global/."};
    RelationCounts counts = {0};
    Control control = {0};
    uint64_t bytes =
        control_read(&control, old->bindir, old->datadir, error) ? control.wal_segment_bytes : 0;

    relation_counts_read(&counts, old->datadir);
    vec_each (database, &counts)
        bytes +=
            MAX_OF(BYTES_PER_DATABASE, database->bytes) + database->relations * BYTES_PER_RELATION;
    for (size_t i = 0; i < lengthof(copied); i++)
        bytes += tree_size(path_join(arena, old->datadir, copied[i]));
    free(counts.items);
    control_free(&control);
    return bytes;
}

bool pack_check_room(const char *path, const Cluster *old, Error *error)
{
    Arena arena = {0};
    const char *temporary = temporary_name(&arena, path);
    uint64_t needed = expected_size(old, &arena, error);
    struct stat status;
    int fd = -1;

    if (!major_has(datadir_major(old->datadir), FEATURE_XACT_DIRECTORY))
        error_set(error, "a standby kit needs an old cluster of PostgreSQL 10 or later");
    else if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        error_set(error, "the standby kit \"%s\" would replace what is not a regular file", path);
    else if (!error_is_set(error) && (fd = create_temporary(temporary, error)) >= 0 &&
             file_free_space(temporary) < needed) {
        error_set(error, "too little free space for the standby kit \"%s\"", path);
        error_hint(error, "It may need %" PRIu64 " MB.", needed / 1000000);
    }
    if (fd >= 0) {
        close(fd);
        unlink(temporary);
    }
    arena_free(&arena);
    return !error_is_set(error);
}

bool pack_note_checkpoint(KitManifest *manifest, const Cluster *old, Arena *arena, Error *error)
{
    Control control = {0};
    bool ok = control_read(&control, old->bindir, old->datadir, error);

    if (ok && !control.shut_down) {
        error_set(error, "a standby kit needs an old cluster that was shut down cleanly");
        ok = error_hint(error, "Stop its server in fast mode, while the standbys follow it.");
    }
    if (ok) {
        manifest->old_system = control_value(&control, CONTROL_SYSTEM, arena);
        manifest->old_checkpoint = control_value(&control, CONTROL_CHECKPOINT, arena);
        manifest->old_timeline = control_value(&control, CONTROL_TIMELINE, arena);
        manifest->old_checksums = control.data_checksums ? "on" : "off";
    }
    control_free(&control);
    return ok;
}

static bool fail(const Packer *packer)
{
    int cause = archive_errno(packer->tar);

    return error_set(packer->error, "could not write file \"%s\": %s", packer->path,
                     cause > 0 ? strerror(cause) : archive_error_string(packer->tar));
}

static bool begin_member(Packer *packer, const char *name, bool is_directory, uint64_t size)
{
    struct archive_entry *entry = archive_entry_clear(packer->entry);

    archive_entry_set_pathname(entry, name);
    archive_entry_set_mode(entry, is_directory ? S_IFDIR | 0700 : S_IFREG | 0600);
    archive_entry_set_size(entry, (la_int64_t)size);
    archive_entry_set_mtime(entry, time(NULL), 0);
    return archive_write_header(packer->tar, entry) == ARCHIVE_OK || fail(packer);
}

/* Writing back starts early, so that the final sync has little to wait for. */
static bool add_bytes(Packer *packer, Span bytes, uint32_t *sum)
{
    int64_t position = archive_filter_bytes(packer->tar, -1);

    if (position >= packer->written_back + WRITE_BACK_BYTES) {
        sync_file_range(packer->fd, packer->written_back, 0, SYNC_FILE_RANGE_WRITE);
        packer->written_back = position;
    }
    *sum = (uint32_t)crc32_z(*sum, (const Bytef *)bytes.start, bytes.length);
    return archive_write_data(packer->tar, bytes.start, bytes.length) == (la_ssize_t)bytes.length ||
           fail(packer);
}

static bool add_text(Packer *packer, const char *name, Span text)
{
    uint32_t sum = 0;
    bool ok = begin_member(packer, name, false, text.length) && add_bytes(packer, text, &sum);

    kit_add_checksum(&packer->checksums, sum, text.length, name);
    return ok;
}

static bool add_file(Packer *packer, const char *name, const char *path, int fd, uint64_t size)
{
    bool ok = begin_member(packer, name, false, size);
    uint32_t sum = 0;

    for (uint64_t left = size; ok && left > 0;) {
        ssize_t length = read(fd, packer->buffer, MIN_OF(left, KIT_BUFFER_SIZE));

        errno = length == 0 ? ENODATA : errno;
        ok = length > 0 ? add_bytes(packer, (Span){packer->buffer, (size_t)length}, &sum)
                        : error_file(packer->error, "read file", path);
        left -= ok ? (uint64_t)length : 0;
    }
    kit_add_checksum(&packer->checksums, sum, size, name);
    return ok;
}

/* After --swap a directory also has whatever the old cluster had left lying in it. */
static bool wants_in_database(Packer *packer, KitDatabase database, const char *name)
{
    if (!kit_relation_key(database, name, &packer->key))
        return text_is(name, "PG_VERSION") || text_is(name, "pg_filenode.map");

    uint32_t transferred = map_get(&packer->transferred, buf_span(&packer->key));
    if (transferred == MAP_NONE)
        return map_get(&packer->databases, map_key(&database.oid)) == MAP_NONE;
    return !transferred || strstr(name, "_init") != NULL;
}

/* Like a base backup, it has neither the primary's slots nor its temporary files. */
static bool wants(Packer *packer, const char *directory, const char *name)
{
    KitDatabase database;

    if (directory[0] == '\0')
        return datadir_is_servers_own(name) && !text_starts_with(name, "postmaster.") &&
               !text_is(name, "current_logfiles");
    if (kit_parse_database(directory, &database))
        return wants_in_database(packer, database, name);
    if (text_is(directory, "pg_wal"))
        return args_contain(&packer->segments, name) || text_is(name, "archive_status") ||
               text_is(name, "summaries");
    if (text_starts_with(directory, "pg_tblspc/") &&
        strchr(directory + strlen("pg_tblspc/"), '/') == NULL)
        return text_starts_with(name,
                                arena_format(&packer->arena, "PG_%s_",
                                             major_name(datadir_major(packer->new->datadir)).text));
    return !text_is(directory, "pg_replslot") && !text_starts_with(directory, "pg_wal/") &&
           !text_is(name, "pgsql_tmp") && !text_is(name, "pg_internal.init") &&
           !text_is(name, "lost+found");
}

/* Directories are added to "pending".  Symbolic links, such as a tablespace's, are followed. */
static bool add_member(Packer *packer, const char *directory, const char *name, Args *pending)
{
    char *member = mem_format(KIT_DATA "%s%s%s", directory, directory[0] ? "/" : "", name);
    char *path = mem_format("%s/%s", packer->new->datadir, member + strlen(KIT_DATA));
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    bool ok;

    if (fd < 0 || fstat(fd, &status) != 0) {
        ok = error_file(packer->error, "read file", path);
    } else if (S_ISDIR(status.st_mode)) {
        args_add(pending, member + strlen(KIT_DATA));
        kit_add_checksum(&packer->checksums, 0, 0, member);
        ok = begin_member(packer, member, true, 0);
    } else {
        ok = add_file(packer, member, path, fd, (uint64_t)status.st_size);
    }
    if (fd >= 0)
        close(fd);
    free(member);
    free(path);
    return ok;
}

static bool add_cluster(Packer *packer)
{
    Args pending = {0};
    bool ok = true;

    args_add(&pending, "");
    for (size_t i = 0; ok && i < pending.count; i++) {
        const char *path = path_join(&packer->arena, packer->new->datadir, pending.items[i]);
        Args names = {0};

        ok = file_list(path, &names) || error_file(packer->error, "read directory", path);
        vec_each (name, &names)
            ok = ok && (!wants(packer, pending.items[i], *name) ||
                        add_member(packer, pending.items[i], *name, &pending));
        args_free(&names);
    }
    args_free(&pending);
    return ok;
}

static void index_files(Packer *packer, Span files, Buf *relations)
{
    Span line;
    Span flag;

    while (lines_next(&files, &flag, &line)) {
        uint32_t database = (uint32_t)strtoul(span_after(line, "\t").start, NULL, 10);

        *map_slot(&packer->databases, map_key(&database)) = true;
        *map_slot(&packer->transferred, line) = span_is(flag, "t");
        if (span_is(flag, "t"))
            buf_add_line(relations, line);
    }
}

/* The checkpoint record may continue in the next segment.  Later segments hold nothing yet. */
static bool find_segments(Packer *packer)
{
    Control control = {0};
    Args names = {0};
    bool ok = control_read(&control, packer->new->bindir, packer->new->datadir, packer->error) &&
              (control.shut_down || error_set(packer->error, "the new cluster is not shut down"));

    if (ok) {
        const char *first = control_value(&control, CONTROL_SEGMENT, &packer->arena);
        uint64_t offset =
            control_position(&control, CONTROL_CHECKPOINT) % control.wal_segment_bytes;
        size_t count = offset + CONTROL_CHECKPOINT_BYTES > control.wal_segment_bytes ? 2 : 1;

        (void)!file_list(datadir_of_wal(&packer->arena, packer->new->datadir), &names);
        vec_each (name, &names)
            if (strlen(*name) == strlen(first) && strcmp(*name, first) >= 0 &&
                packer->segments.count < count)
                args_add(&packer->segments, *name);
    }
    args_free(&names);
    control_free(&control);
    return ok;
}

static bool write_tar(Packer *packer, const KitManifest *manifest)
{
    Buf text = {0};

    kit_format_manifest(manifest, &text);

    bool ok = ((archive_write_set_format_ustar(packer->tar) == ARCHIVE_OK &&
                archive_write_set_bytes_per_block(packer->tar, BLOCK_SIZE) == ARCHIVE_OK &&
                archive_write_set_bytes_in_last_block(packer->tar, 1) == ARCHIVE_OK &&
                archive_write_open_fd(packer->tar, packer->fd) == ARCHIVE_OK) ||
               fail(packer)) &&
              add_text(packer, KIT_MANIFEST, buf_span(&text)) && add_cluster(packer);
    buf_free(&text);
    text = packer->checksums;
    packer->checksums = (Buf){0};
    ok = ok && add_text(packer, KIT_CHECKSUMS, buf_span(&text)) &&
         (archive_write_close(packer->tar) == ARCHIVE_OK || fail(packer)) &&
         (fsync(packer->fd) == 0 || error_file(packer->error, "write file", packer->path));
    buf_free(&text);
    return ok;
}

bool pack_write(const char *path, KitManifest manifest, const Cluster *new, Span files,
                Error *error)
{
    Packer packer = {.path = path,
                     .new = new,
                     .tar = archive_write_new(),
                     .entry = archive_entry_new(),
                     .buffer = mem_alloc(KIT_BUFFER_SIZE, 1),
                     .error = error};
    const char *temporary = temporary_name(&packer.arena, path);

    manifest.new_version = bindir_version(&packer.arena, new->bindir);
    index_files(&packer, files, &manifest.relations);
    packer.fd = create_temporary(temporary, error);

    bool ok = packer.fd >= 0 &&
              ((packer.tar && packer.entry) || error_set(error, "out of memory")) &&
              find_segments(&packer) && write_tar(&packer, &manifest) &&
              file_rename_durably(temporary, path, error);
    archive_write_free(packer.tar);
    archive_entry_free(packer.entry);
    if (packer.fd >= 0)
        close(packer.fd);
    unlink(temporary);
    free(packer.buffer);
    buf_free(&manifest.relations);
    map_free(&packer.transferred);
    map_free(&packer.databases);
    args_free(&packer.segments);
    buf_free(&packer.checksums);
    buf_free(&packer.key);
    arena_free(&packer.arena);
    return ok;
}
