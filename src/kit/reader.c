#include "kit/reader.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/file.h"
#include "base/map.h"
#include "base/path.h"
#include "base/tree.h"
#include "cluster/control.h"
#include "cluster/datadir.h"

#define MOST_TEXT_BYTES ((size_t)1 << 30)

/* Where a member's bytes go: to a file, or else into the text. */
typedef struct Sink {
    int fd;
    const char *path;
    Buf *text;
} Sink;

static bool refuse(Error *error, const char *cause)
{
    error_set(error, "the kit is cut short or damaged: %s", cause ? cause : "it ends too early");
    return error_hint(error, "Copy it from the primary again.");
}

static bool next_member(KitReader *reader, struct archive_entry **entry, const char **name,
                        Error *error)
{
    *name = "";
    if (archive_read_next_header(reader->tar, entry) != ARCHIVE_OK ||
        archive_entry_pathname(*entry) == NULL)
        return refuse(error, archive_error_string(reader->tar));
    *name = archive_entry_pathname(*entry);
    return true;
}

static bool read_member(KitReader *reader, const char *name, Sink sink, Error *error)
{
    uint64_t size = 0;
    uint32_t sum = 0;
    la_ssize_t length;

    while ((length = archive_read_data(reader->tar, reader->buffer, KIT_BUFFER_SIZE)) > 0) {
        sum = (uint32_t)crc32_z(sum, (const Bytef *)reader->buffer, (size_t)length);
        size += (uint64_t)length;
        if (sink.text != NULL && size > MOST_TEXT_BYTES)
            return refuse(error, "a list in it is too long");
        if (sink.text != NULL)
            buf_add(sink.text, reader->buffer, (size_t)length);
        else if (!file_write_all(sink.fd, reader->buffer, (size_t)length))
            return error_file(error, "write file", sink.path);
    }
    if (!text_is(name, KIT_CHECKSUMS))
        kit_add_checksum(&reader->checksums, sum, size, name);
    return length == 0 || refuse(error, archive_error_string(reader->tar));
}

static bool read_manifest(KitReader *reader, Error *error)
{
    Buf text = {0};

    buf_truncate(&reader->checksums, 0);

    bool ok = read_member(reader, KIT_MANIFEST, (Sink){.text = &text}, error) &&
              kit_parse_manifest(&reader->manifest, buf_span(&text), &reader->arena, error);
    buf_free(&text);
    return ok;
}

bool kit_reader_open(KitReader *reader, const char *path, Error *error)
{
    struct archive_entry *entry;
    const char *name;

    *reader = (KitReader){.fd = text_is(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                                   : open(path, O_RDONLY | O_CLOEXEC)};
    if (reader->fd < 0)
        return error_file(error, "open file", path);
    reader->buffer = mem_alloc(KIT_BUFFER_SIZE, 1);
    reader->tar = archive_read_new();
    if (reader->tar == NULL)
        return error_set(error, "out of memory");

    return ((archive_read_support_format_tar(reader->tar) == ARCHIVE_OK &&
             archive_read_open_fd(reader->tar, reader->fd, KIT_BUFFER_SIZE) == ARCHIVE_OK) ||
            refuse(error, archive_error_string(reader->tar))) &&
           next_member(reader, &entry, &name, error) &&
           (text_is(name, KIT_MANIFEST) || error_set(error, "\"%s\" is not a standby kit", path)) &&
           read_manifest(reader, error);
}

bool kit_reader_next(KitReader *reader, Error *error)
{
    const char *identity = reader->manifest.identity;
    const char *name = KIT_PADDING;
    struct archive_entry *entry;

    while (text_is(name, KIT_PADDING)) {
        if (!next_member(reader, &entry, &name, error)) {
            error_clear(error);
            error_set(error, "the kit ends before its last part");
            error_detail(error, "The cutover has gone back, or the connection to it was lost.");
            return error_hint(error, "Its own last message says which cluster is in service.");
        }
    }
    return (text_is(name, KIT_MANIFEST) || refuse(error, "a part has no manifest")) &&
           read_manifest(reader, error) &&
           (text_is(identity, reader->manifest.identity) ||
            refuse(error, "its parts are of different upgrades"));
}

/* A plain path below one of the server's own names cannot lead out of the directory. */
static bool is_safe(Arena *arena, const char *path)
{
    Span rest = span_of(path);
    Span part;

    while (span_split(&rest, '/', &part))
        if (part.length == 0 || span_is(part, ".") || span_is(part, ".."))
            return false;
    return datadir_is_servers_own(arena_strndup(arena, path, strcspn(path, "/")));
}

static bool make_directory(const char *path, const char *relative, const char *old_datadir,
                           unsigned mode, Arena *arena, Error *error)
{
    bool is_tablespace = text_is(path_directory(arena, relative), "pg_tblspc");
    const char *own = path_join(arena, old_datadir, relative);
    char location[PATH_MAX] = "";

    if (is_tablespace && !file_exists(own))
        return error_set(error, "the standby lacks tablespace %s", path_name(relative));
    if (is_tablespace && readlink(own, location, sizeof(location) - 1) > 0)
        return symlink(path_from(arena, path_directory(arena, own), location), path) == 0 ||
               error_file(error, "create symbolic link", path);

    /* --waldir has made this one. */
    return mkdir(path, mode) == 0 || (errno == EEXIST && text_is(relative, "pg_wal")) ||
           error_file(error, "create directory", path);
}

static bool make_file(KitReader *reader, const char *name, const char *path, unsigned mode,
                      Error *error)
{
    /* What is there may be a link to a file of the standby that is still in service. */
    if (unlink(path) == 0)
        args_add(&reader->replaced, path);

    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode & 0640);
    if (fd < 0)
        return error_file(error, "create file", path);

    bool ok = read_member(reader, name, (Sink){fd, path, NULL}, error);
    return (close(fd) == 0 || error_file(error, "write file", path)) && ok;
}

typedef struct Extraction {
    KitReader *reader;
    const char *datadir;
    const char *old_datadir;
    const char *version_prefix; /* of the new version's directory in a tablespace */
    unsigned mode;
} Extraction;

static bool has_made(const KitReader *reader, const char *directory)
{
    return map_get(&reader->made, span_of(directory)) == true;
}

/*
 * A tablespace is the one way out of the directory, and the old version's files lie there too.  So
 * nothing is put into a directory that this kit has not made.
 */
static bool has_place(const Extraction *extraction, const char *relative, bool is_directory,
                      Arena *arena)
{
    const char *parent = path_directory(arena, relative);

    if (text_is(path_directory(arena, parent), "pg_tblspc") &&
        !(is_directory && text_starts_with(path_name(relative), extraction->version_prefix)))
        return false;
    return is_safe(arena, relative) &&
           (text_is(parent, ".") || has_made(extraction->reader, parent));
}

static bool extract_member(Extraction *extraction, struct archive_entry *entry, const char *name,
                           Arena *arena, Error *error)
{
    KitReader *reader = extraction->reader;
    bool is_directory = archive_entry_filetype(entry) == AE_IFDIR;
    size_t length = strlen(name) - (is_directory && text_is(strrchr(name, '/'), "/"));
    const char *member = arena_strndup(arena, name, length);
    const char *relative = text_starts_with(member, KIT_DATA) ? member + strlen(KIT_DATA) : "";
    KitDatabase database;

    if ((!is_directory &&
         (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry))) ||
        !has_place(extraction, relative, is_directory, arena))
        return error_set(
            error, "the kit has a member that does not belong in a data directory: \"%s\"", name);

    const char *path =
        path_join(arena, extraction->datadir,
                  text_is(relative, CONTROL_FILE) ? CONTROL_FILE_UNFINISHED : relative);
    if (!is_directory)
        return make_file(reader, member, path, extraction->mode, error);
    if (map_get(&reader->made, span_of(relative)) == MAP_NONE &&
        kit_parse_database(relative, &database))
        vec_push(&reader->databases, database);
    *map_slot(&reader->made, span_of(relative)) = true;
    kit_add_checksum(&reader->checksums, 0, 0, member);
    return make_directory(path, relative, extraction->old_datadir, extraction->mode, arena, error);
}

static bool remove_members(const Extraction *extraction, Span names, Error *error)
{
    KitReader *reader = extraction->reader;
    Arena arena = {0};
    bool ok = true;

    for (Span name; ok && span_split(&names, '\n', &name) && name.length > 0;) {
        const char *member = arena_strndup(&arena, name.start, name.length);
        const char *relative = text_starts_with(member, KIT_DATA) ? member + strlen(KIT_DATA) : "";
        const char *path = path_join(&arena, extraction->datadir, relative);
        bool is_directory = has_made(reader, relative);

        ok = (has_place(extraction, relative, is_directory, &arena) ||
              refuse(error, "it removes what it has not made")) &&
             (tree_remove(path) || error_file(error, "remove", path));
        if (is_directory)
            *map_slot(&reader->made, span_of(relative)) = false;
    }
    arena_free(&arena);
    return ok;
}

/* A writer into a pipe must not fail because its last bytes were left unread. */
static bool compare_checksums(KitReader *reader, Error *error)
{
    bool is_last = reader->manifest.old_checkpoint != NULL;
    struct archive_entry *entry;
    Buf listed = {0};
    bool ok = read_member(reader, KIT_CHECKSUMS, (Sink){.text = &listed}, error) &&
              (span_equal(buf_span(&listed), buf_span(&reader->checksums)) ||
               refuse(error, "its checksums do not match")) &&
              (!is_last || archive_read_next_header(reader->tar, &entry) == ARCHIVE_EOF ||
               refuse(error, "it does not end after its checksums"));

    while (ok && (is_last || reader->manifest.is_check) &&
           read(reader->fd, reader->buffer, KIT_BUFFER_SIZE) > 0)
        continue;
    buf_free(&listed);
    return ok;
}

bool kit_reader_extract(KitReader *reader, const char *datadir, const char *old_datadir,
                        Error *error)
{
    Extraction extraction = {
        .reader = reader,
        .datadir = datadir,
        .old_datadir = old_datadir,
        .version_prefix = arena_format(&reader->arena, "PG_%s_",
                                       major_name(major_parse(reader->manifest.new_version)).text),
        .mode = file_mode(datadir)};
    struct archive_entry *entry;
    const char *name;
    Buf removed = {0};
    bool ok;

    args_free(&reader->replaced);
    while ((ok = next_member(reader, &entry, &name, error)) && !text_is(name, KIT_CHECKSUMS)) {
        Arena arena = {0};

        ok = text_is(name, KIT_REMOVED) ? read_member(reader, name, (Sink){.text = &removed}, error)
                                        : extract_member(&extraction, entry, name, &arena, error);
        arena_free(&arena);
        if (!ok)
            break;
    }
    ok = ok && compare_checksums(reader, error) &&
         remove_members(&extraction, buf_span(&removed), error);
    buf_free(&removed);
    return ok;
}

void kit_reader_close(KitReader *reader)
{
    archive_read_free(reader->tar);
    if (reader->fd >= 0)
        close(reader->fd);
    free(reader->buffer);
    free(reader->databases.items);
    args_free(&reader->replaced);
    map_free(&reader->made);
    buf_free(&reader->manifest.relations);
    buf_free(&reader->checksums);
    arena_free(&reader->arena);
}
