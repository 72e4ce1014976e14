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

#define WRITE_BACK_BYTES ((int64_t)8 * 1024 * 1024)
#define PADDING_BYTES ((size_t)16 * 1024 * 1024)

typedef struct Packer {
    Pack *pack;
    const PackPart *part;
    const char *path;
    const Cluster *new;
    bool is_last;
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

    int fd = open(temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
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

static bool note_old(Pack *pack, const Cluster *old, bool stopped, Error *error)
{
    KitManifest *manifest = &pack->manifest;
    Control control = {0};
    bool ok = control_read(&control, old->bindir, old->datadir, error);

    if (ok && stopped && !control.shut_down) {
        error_set(error, "a standby kit needs an old cluster that was shut down cleanly");
        ok = error_hint(error, "Stop its server in fast mode, while the standbys follow it.");
    }
    if (ok) {
        manifest->old_system = control_value(&control, CONTROL_SYSTEM, &pack->arena);
        manifest->old_checkpoint =
            stopped ? control_value(&control, CONTROL_CHECKPOINT, &pack->arena) : NULL;
        manifest->old_timeline = control_value(&control, CONTROL_TIMELINE, &pack->arena);
        manifest->old_checksums = control.data_checksums ? "on" : "off";
    }
    control_free(&control);
    return ok;
}

bool pack_note_running(Pack *pack, const Cluster *old, Error *error)
{
    /* The file grows with each part, perhaps on the file system of a server in service. */
    if (pack->temporary != NULL && file_free_space(pack->temporary) <
                                       2 * expected_size(old, &pack->arena, error) + PADDING_BYTES)
        return error_set(error, "too little free space for the standby kit \"%s\"",
                         pack->temporary);
    return !error_is_set(error) && note_old(pack, old, false, error);
}

bool pack_note_checkpoint(Pack *pack, const Cluster *old, Error *error)
{
    return note_old(pack, old, true, error);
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

        /* The old server may empty a sequence's file meanwhile, which changes its stamp too. */
        if (length == 0 && !packer->is_last) {
            length = (ssize_t)MIN_OF(left, KIT_BUFFER_SIZE);
            memset(packer->buffer, 0, (size_t)length);
        }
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

/* Where the file of that name in the data directory is to be read, or NULL.  The caller frees it.
 */
static char *source_of(const Packer *packer, const char *relative)
{
    const PackSources *sources = &packer->part->sources;

    for (size_t i = sources->count; i-- > 0;) {
        const PackSource *source = &sources->items[i];
        size_t length = strlen(source->name);

        if (text_starts_with(relative, source->name) && strchr("/", relative[length]) != NULL)
            return source->path ? mem_format("%s%s", source->path, relative + length) : NULL;
    }
    return mem_format("%s/%s", packer->new->datadir, relative);
}

/* Notes that the member is in this part's cluster, and returns whether a standby has it as it is.
 */
static bool is_unchanged(Pack *pack, const char *name, bool is_directory, const char *path)
{
    uint32_t index = map_get(&pack->by_name, span_of(name));
    uint64_t stamp = is_directory ? 1 : file_stamp(path);

    if (index == MAP_NONE) {
        index = *map_slot(&pack->by_name, span_of(name)) = (uint32_t)pack->members.count;
        vec_push(&pack->members, ((PackMember){.name = map_intern(&pack->by_name, span_of(name))}));
    }

    PackMember *member = &pack->members.items[index];
    bool unchanged = member->present && stamp != 0 && stamp == member->stamp;
    *member = (PackMember){member->name, stamp, .present = true, .seen = true};
    return unchanged;
}

static bool add_contents(Packer *packer, const char *member, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    bool ok = fd >= 0 && fstat(fd, &status) == 0
                  ? add_file(packer, member, path, fd, (uint64_t)status.st_size)
                  : error_file(packer->error, "read file", path);

    if (fd >= 0)
        close(fd);
    return ok;
}

/* Directories are added to "pending".  Symbolic links, such as a tablespace's, are followed. */
static bool add_member(Packer *packer, const char *directory, const char *name, Args *pending)
{
    char *member = mem_format(KIT_DATA "%s%s%s", directory, directory[0] ? "/" : "", name);
    char *path = source_of(packer, member + strlen(KIT_DATA));
    struct stat status = {0};
    bool ok =
        path == NULL || stat(path, &status) == 0 || error_file(packer->error, "read file", path);
    bool is_directory = S_ISDIR(status.st_mode);

    if (is_directory)
        args_add(pending, member + strlen(KIT_DATA));
    if (ok && path != NULL && !is_unchanged(packer->pack, member, is_directory, path)) {
        if (is_directory)
            kit_add_checksum(&packer->checksums, 0, 0, member);
        ok = is_directory ? begin_member(packer, member, true, 0)
                          : add_contents(packer, member, path);
    }
    free(member);
    free(path);
    return ok;
}

static bool list_directory(Packer *packer, const char *relative, Args *names)
{
    char *path = source_of(packer, relative);
    bool ok = file_list(path, names) || error_file(packer->error, "read directory", path);

    vec_each (source, &packer->part->sources)
        if (text_is(path_directory(&packer->arena, source->name), relative) &&
            !args_contain(names, path_name(source->name)))
            args_add(names, path_name(source->name));
    free(path);
    return ok;
}

static bool add_cluster(Packer *packer)
{
    Args pending = {0};
    bool ok = true;

    args_add(&pending, "");
    for (size_t i = 0; ok && i < pending.count; i++) {
        Args names = {0};

        ok = list_directory(packer, pending.items[i], &names);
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
static void find_segments(Packer *packer, const Control *control)
{
    const char *first = control_value(control, CONTROL_SEGMENT, &packer->arena);
    uint64_t offset = control_position(control, CONTROL_CHECKPOINT) % control->wal_segment_bytes;
    size_t count = offset + CONTROL_CHECKPOINT_BYTES > control->wal_segment_bytes ? 2 : 1;
    Args names = {0};

    (void)!file_list(datadir_of_wal(&packer->arena, packer->new->datadir), &names);
    vec_each (name, &names)
        if (strlen(*name) == strlen(first) && strcmp(*name, first) >= 0 &&
            packer->segments.count < count)
            args_add(&packer->segments, *name);
    args_free(&names);
}

/* The system identifier alone is no identity, since copies of one new cluster share it. */
static bool note_new(Packer *packer)
{
    Pack *pack = packer->pack;
    const Cluster *new = packer->new;
    Control control = {0};
    bool ok = control_read(&control, new->bindir, new->datadir, packer->error) &&
              (control.shut_down || error_set(packer->error, "the new cluster is not shut down"));

    if (ok && pack->manifest.identity == NULL) {
        pack->manifest.identity = arena_format(
            &pack->arena, "%s.%lld", control_value(&control, CONTROL_SYSTEM, &pack->arena),
            (long long)time(NULL));
        pack->manifest.new_version = bindir_version(&pack->arena, new->bindir);
        pack->manifest.superuser = new->endpoint.user;
    }
    if (ok && packer->is_last)
        find_segments(packer, &control);
    control_free(&control);
    return ok;
}

static bool begin_file(Pack *pack, const char *path, Error *error)
{
    const char *temporary = temporary_name(&pack->arena, path);

    if ((pack->fd = create_temporary(temporary, error)) < 0)
        return false;
    pack->temporary = temporary;
    pack->tar = archive_write_new();

    /* Without blocks, a part is in the file as soon as its last member is. */
    return (pack->tar != NULL && archive_write_set_format_ustar(pack->tar) == ARCHIVE_OK &&
            archive_write_set_bytes_per_block(pack->tar, 0) == ARCHIVE_OK &&
            archive_write_open_fd(pack->tar, pack->fd) == ARCHIVE_OK) ||
           error_set(error, "out of memory");
}

/* A directory comes after what was in it. */
static void list_removed(Pack *pack, Buf *out)
{
    for (size_t i = pack->members.count; i-- > 0;) {
        PackMember *member = &pack->members.items[i];

        if (member->present && !member->seen)
            buf_add_line(out, span_of(member->name));
        member->present = member->seen;
        member->seen = false;
    }
}

static bool add_padding(Packer *packer)
{
    bool ok = begin_member(packer, KIT_PADDING, false, PADDING_BYTES);
    uint32_t sum = 0;

    memset(packer->buffer, 0, KIT_BUFFER_SIZE);
    for (size_t done = 0; ok && done < PADDING_BYTES; done += KIT_BUFFER_SIZE)
        ok = add_bytes(packer, (Span){packer->buffer, KIT_BUFFER_SIZE}, &sum);
    return ok;
}

static bool write_part(Packer *packer)
{
    Buf text = {0};

    kit_format_manifest(&packer->pack->manifest, &text);

    bool ok = add_text(packer, KIT_MANIFEST, buf_span(&text)) && add_cluster(packer);
    buf_truncate(&text, 0);
    list_removed(packer->pack, &text);
    ok = ok && (text.length == 0 || add_text(packer, KIT_REMOVED, buf_span(&text)));
    buf_free(&text);
    text = packer->checksums;
    packer->checksums = (Buf){0};
    ok = ok && add_text(packer, KIT_CHECKSUMS, buf_span(&text)) &&
         (!packer->part->padded || add_padding(packer)) &&
         ((packer->is_last ? archive_write_close(packer->tar)
                           : archive_write_finish_entry(packer->tar)) == ARCHIVE_OK ||
          fail(packer)) &&
         (fsync(packer->fd) == 0 || error_file(packer->error, "write file", packer->path));
    buf_free(&text);
    return ok;
}

bool pack_add_part(Pack *pack, const char *path, const PackPart *part, Error *error)
{
    if (pack->temporary == NULL && !begin_file(pack, path, error))
        return false;

    Packer packer = {.pack = pack,
                     .part = part,
                     .path = path,
                     .new = part->new,
                     .is_last = pack->manifest.old_checkpoint != NULL,
                     .fd = pack->fd,
                     .tar = pack->tar,
                     .entry = archive_entry_new(),
                     .written_back = (int64_t)pack->size,
                     .buffer = mem_alloc(KIT_BUFFER_SIZE, 1),
                     .error = error};

    buf_truncate(&pack->manifest.relations, 0);
    index_files(&packer, part->files, &pack->manifest.relations);

    bool ok = (packer.entry != NULL || error_set(error, "out of memory")) && note_new(&packer) &&
              write_part(&packer) &&
              (!packer.is_last || file_rename_durably(pack->temporary, path, error));
    if (ok)
        pack->size = (uint64_t)lseek(pack->fd, 0, SEEK_CUR);
    else
        unlink(pack->temporary);
    archive_entry_free(packer.entry);
    free(packer.buffer);
    map_free(&packer.transferred);
    map_free(&packer.databases);
    args_free(&packer.segments);
    buf_free(&packer.checksums);
    buf_free(&packer.key);
    arena_free(&packer.arena);
    return ok;
}

void pack_close(Pack *pack)
{
    archive_write_free(pack->tar);
    if (pack->temporary != NULL) {
        close(pack->fd);
        unlink(pack->temporary);
    }
    buf_free(&pack->manifest.relations);
    free(pack->members.items);
    map_free(&pack->by_name);
    arena_free(&pack->arena);
    *pack = (Pack){0};
}
