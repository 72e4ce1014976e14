#include "archive/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "archive/member.h"
#include "base/lexer.h"
#include <limits.h>

#define OLDEST_MINOR 14
#define NEWEST_MINOR 16
#define FORMAT_CUSTOM 1
#define FORMAT_TAR 3 /* a directory's toc.dat says so too, since it is what a tar holds */
#define OFFSET_KNOWN 2
#define OFFSET_NO_DATA 3
#define READ_BYTES ((size_t)256 * 1024)

/*
 * One attempt to parse a record, the header or an entry, from the pending bytes.  After the
 * first problem every take_ function does nothing, so that a record reads as a list of fields.
 * Nothing is stored before the whole record is there.
 */
typedef struct Input {
    ArchiveReader *reader;
    size_t position;
    size_t field; /* where the latest field began */
    bool stopped;
} Input;

static void reject(Input *in, ReadStatus status, const char *cause)
{
    ArchiveReader *reader = in->reader;

    if (in->stopped)
        return;
    in->stopped = true;
    reader->status = status;
    error_set(&reader->error, "%s at byte %" PRIu64, cause, reader->offset + in->field);
}

static const unsigned char *take_bytes(Input *in, size_t count)
{
    ArchiveReader *reader = in->reader;

    if (in->stopped)
        return NULL;
    if (reader->pending.length - in->position < count) {
        in->stopped = true;
        reader->needed = in->position + count;
        return NULL;
    }
    in->position += count;
    return (const unsigned char *)buf_text(&reader->pending) + in->position - count;
}

static int take_byte(Input *in)
{
    in->field = in->position;

    const unsigned char *byte = take_bytes(in, 1);
    return byte ? *byte : 0;
}

static uint64_t take_magnitude(Input *in, int size)
{
    const unsigned char *bytes = take_bytes(in, (size_t)size);
    uint64_t value = 0;

    for (int i = size - 1; bytes != NULL && i >= 0; i--)
        value = value << 8 | bytes[i];
    return value;
}

static int32_t take_int(Input *in, int32_t min, int32_t max, const char *complaint)
{
    int sign = take_byte(in);
    uint64_t magnitude = take_magnitude(in, in->reader->archive->int_size);
    int32_t value = (int32_t)(magnitude & INT32_MAX) * (sign ? -1 : 1);

    if (sign > 1 || magnitude > INT32_MAX || value < min || value > max)
        reject(in, READ_DAMAGED, complaint);
    return in->stopped ? 0 : value;
}

/* A NULL string has a NULL start. */
static Span take_string(Input *in)
{
    int32_t length = take_int(in, -1, ARCHIVE_MAX_STRING, "invalid string length");
    const unsigned char *bytes = length < 0 ? NULL : take_bytes(in, (size_t)length);

    if (bytes == NULL)
        return (Span){0};
    if (memchr(bytes, '\0', (size_t)length) != NULL)
        reject(in, READ_DAMAGED, "zero byte in the string");
    return (Span){(const char *)bytes, (size_t)length};
}

static Span take_required_string(Input *in)
{
    Span text = take_string(in);

    if (text.start == NULL)
        reject(in, READ_DAMAGED, "missing name or kind of an entry");
    return text;
}

static uint32_t to_number(Input *in, Span text, const char *complaint)
{
    uint64_t value = 0;

    if (!span_to_uint(text, UINT32_MAX, &value))
        reject(in, READ_DAMAGED, complaint);
    return (uint32_t)value;
}

static const char *keep(Archive *archive, Span text)
{
    if (text.length == 0)
        return text.start ? "" : NULL;
    return arena_strndup(&archive->strings, text.start, text.length);
}

/*
 * The comments among the calls that open a definition for an upgrade are a tenth of the memory that
 * a large schema takes.  No user's text comes before the first other line.
 */
static const char *keep_definition(ArchiveReader *reader, Span rest)
{
    Buf *kept = &reader->definition;
    Span line;

    buf_truncate(kept, 0);
    for (Span next = rest; span_split(&next, '\n', &line) && next.start != NULL; rest = next) {
        if (line.length == 0 ||
            text_starts_with(line.start, "SELECT pg_catalog.binary_upgrade_set_next_"))
            buf_add(kept, line.start, line.length + 1);
        else if (!text_starts_with(line.start, "-- For binary upgrade, must preserve pg_"))
            break;
    }
    buf_add_span(kept, rest);
    return kept->length > 0 ? keep(reader->archive, buf_span(kept)) : "";
}

/* For fields that have few distinct values. */
static const char *share(Archive *archive, Span text)
{
    return text.start ? map_intern(&archive->shared_strings, text) : NULL;
}

static void parse_format(Input *in, Archive *archive)
{
    for (const char *magic = "PGDMP"; *magic != '\0'; magic++) {
        if (take_byte(in) != *magic) {
            in->field = 0;
            reject(in, READ_UNSUPPORTED,
                   in->reader->directory ? "no \"PGDMP\" signature in toc.dat"
                                         : "not a custom-format archive: no \"PGDMP\" signature");
        }
    }

    int major = take_byte(in);
    archive->minor_version = take_byte(in);
    if (major != 1 || archive->minor_version < OLDEST_MINOR ||
        archive->minor_version > NEWEST_MINOR) {
        char *cause =
            mem_format("unsupported archive version %d.%d", major, archive->minor_version);

        in->field = strlen("PGDMP");
        reject(in, READ_UNSUPPORTED, cause);
        free(cause);
    }
    take_byte(in); /* revision */
    archive->int_size = take_byte(in);
    if (archive->int_size < 4 || archive->int_size > 8)
        reject(in, READ_DAMAGED, "invalid integer size");
    archive->offset_size = take_byte(in);
    if (archive->offset_size < 4 || archive->offset_size > 8)
        reject(in, READ_DAMAGED, "invalid offset size");
    if (take_byte(in) != (in->reader->directory ? FORMAT_TAR : FORMAT_CUSTOM))
        reject(in, READ_UNSUPPORTED, "the format code of another kind of archive");
}

static void parse_header(Input *in, Archive *archive)
{
    parse_format(in, archive);

    int compression = archive->minor_version >= 15
                          ? take_byte(in)
                          : take_int(in, -1, 9, "invalid compression level") != 0;
    if (compression > COMPRESSION_ZSTD)
        reject(in, READ_UNSUPPORTED, "unknown compression method");
    for (int i = 0; i < 7; i++)
        take_int(in, -INT32_MAX, INT32_MAX, "invalid creation time");

    Span database = take_string(in);
    take_string(in); /* the server's version */
    Span dump_version = take_string(in);
    int32_t count = take_int(in, 0, ARCHIVE_MAX_ENTRIES, "invalid number of entries");
    if (in->stopped)
        return;
    archive->compression = (ArchiveCompression)compression;
    archive->directory =
        in->reader->directory ? keep(archive, span_of(in->reader->directory)) : NULL;
    archive->database = database.start ? keep(archive, database) : "";
    archive->dump_version = dump_version.start ? keep(archive, dump_version) : "";
    in->reader->entries_left = (uint32_t)count;
    in->reader->has_header = true;
}

/* The value in "SET name = 'value';", or NULL. */
static const char *setting_value(Archive *archive, const char *sql)
{
    Script script = {0};
    Span captures[2];
    const char *value = NULL;

    if (script_parse(&script, sql, true) && script.statements.count == 1 &&
        sql_take(&script.statements.items[0].tokens, "SET %i = %s %e", captures))
        value = keep(archive, (Span){captures[1].start + 1, captures[1].length - 2});
    script_free(&script);
    return value;
}

/* Three entries describe the session and are not run in their place. */
static bool absorb_session_entry(Input *in, Archive *archive, const ArchiveEntry *entry)
{
    if (text_is(entry->desc, "ENCODING")) {
        archive->encoding = setting_value(archive, entry->defn);
        if (archive->encoding == NULL)
            reject(in, READ_DAMAGED, "invalid ENCODING entry");
    } else if (text_is(entry->desc, "STDSTRINGS")) {
        const char *value = setting_value(archive, entry->defn);

        archive->standard_strings = text_is(value, "on");
        if (!archive->standard_strings && !text_is(value, "off"))
            reject(in, READ_DAMAGED, "invalid STDSTRINGS entry");
    } else if (text_is(entry->desc, "SEARCHPATH")) {
        archive->search_path_sql = entry->defn;
    } else {
        return false;
    }
    return true;
}

static void parse_dependencies(Input *in)
{
    IndexVec *dependencies = &in->reader->dependencies;
    Span text;

    dependencies->count = 0;
    while ((text = take_string(in)).start != NULL)
        vec_push(dependencies, to_number(in, text, "invalid dependency"));
}

static uint64_t take_offset(Input *in)
{
    int state = take_byte(in);

    if (state < 1 || state > OFFSET_NO_DATA)
        reject(in, READ_DAMAGED, "invalid data offset flag");

    uint64_t offset = take_magnitude(in, in->reader->archive->offset_size);
    return state == OFFSET_KNOWN ? offset : 0;
}

static void parse_entry(Input *in, Archive *archive)
{
    size_t start = in->position;
    ArchiveEntry entry = {0};

    entry.id = (uint32_t)take_int(in, 1, INT32_MAX, "invalid dump id");
    entry.has_data = take_int(in, 0, 1, "invalid data flag") != 0;
    to_number(in, take_string(in), "invalid catalog OID");
    entry.oid = to_number(in, take_string(in), "invalid OID");

    Span tag = take_required_string(in);
    Span desc = take_required_string(in);
    entry.section = (uint8_t)take_int(in, SECTION_NONE, SECTION_POST_DATA, "invalid section");
    Span defn = take_string(in);
    Span drop = take_string(in);
    Span copy = take_string(in);
    Span schema = take_string(in);
    Span tablespace = take_string(in);
    Span tableam = take_string(in);
    if (archive->minor_version >= 16)
        entry.relkind = (char)take_int(in, 0, 127, "invalid relation kind");
    Span owner = take_string(in);
    take_string(in); /* WITH OIDS, which no supported server has */
    parse_dependencies(in);

    Span file = {0};
    if (archive->directory != NULL)
        file = take_string(in);
    else
        entry.data_offset = take_offset(in);
    if (in->stopped)
        return;

    if (archive->directory != NULL)
        entry.data_file = file.start ? keep(archive, file) : "";
    entry.tag = keep(archive, tag);
    entry.desc = share(archive, desc);
    entry.defn = defn.start ? keep_definition(in->reader, defn) : "";
    entry.drop = keep(archive, drop);
    entry.copy = keep(archive, copy);
    entry.schema = share(archive, schema);
    entry.tablespace = share(archive, tablespace);
    entry.tableam = share(archive, tableam);
    entry.owner = share(archive, owner);

    const IndexVec *dependencies = &in->reader->dependencies;
    if (dependencies->count > 0) {
        size_t size = dependencies->count * sizeof(uint32_t);

        entry.dependencies =
            memcpy(arena_alloc(&archive->strings, size), dependencies->items, size);
        entry.dependency_count = (uint32_t)dependencies->count;
    }
    in->field = start;
    if (!absorb_session_entry(in, archive, &entry))
        vec_push(&archive->entries, entry);
    in->reader->entries_left--;
}

static void finish_contents(ArchiveReader *reader)
{
    uint32_t repeated = archive_index(reader->archive);

    reader->archive->toc_size = reader->offset;
    reader->status = repeated ? READ_DAMAGED : READ_DONE;
    if (repeated)
        error_set(&reader->error,
                  "dump id %" PRIu32 " occurs twice in the entries that end at byte %" PRIu64,
                  repeated, reader->offset);
}

ReadStatus reader_feed(ArchiveReader *reader, const void *bytes, size_t length)
{
    if (reader->status != READ_MORE)
        return reader->status;
    if (reader->archive == NULL)
        reader->archive = mem_alloc(1, sizeof(Archive));
    buf_add(&reader->pending, bytes, length);
    if (reader->pending.length < reader->needed)
        return READ_MORE;

    Input in = {.reader = reader};
    size_t parsed = 0;
    reader->needed = 0;
    while (!in.stopped && (!reader->has_header || reader->entries_left > 0)) {
        if (reader->has_header)
            parse_entry(&in, reader->archive);
        else
            parse_header(&in, reader->archive);
        if (!in.stopped)
            parsed = in.position;
    }
    buf_drop_front(&reader->pending, parsed);
    reader->offset += parsed;
    reader->needed -= MIN_OF(reader->needed, parsed);
    if (!in.stopped)
        finish_contents(reader);
    return reader->status;
}

ReadStatus reader_finish(ArchiveReader *reader)
{
    uint64_t size = reader->offset + reader->pending.length;

    if (reader->status != READ_MORE)
        return reader->status;
    if (size == 0)
        error_set(&reader->error, "the archive is empty: it ends at byte 0");
    else
        error_set(&reader->error, "the archive is cut short: it ends at byte %" PRIu64, size);
    if (reader->has_header)
        error_detail(&reader->error,
                     "The entry at byte %" PRIu64 " is incomplete, or claims a wrong length.",
                     reader->offset);
    reader->status = READ_DAMAGED;
    return reader->status;
}

ReadStatus reader_read_file(ArchiveReader *reader, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    char *chunk = mem_alloc(READ_BYTES, 1);
    ssize_t length = -1;

    while (fd >= 0 && reader->status == READ_MORE && (length = read(fd, chunk, READ_BYTES)) > 0)
        reader_feed(reader, chunk, (size_t)length);
    if (length < 0) {
        error_set(&reader->error, "%s", strerror(errno));
        reader->status = READ_DAMAGED;
    }
    if (fd >= 0)
        close(fd);
    free(chunk);
    return reader_finish(reader);
}

/* The file is read to its end, where a compressed one has its checksum. */
ReadStatus reader_read_directory(ArchiveReader *reader, const char *path)
{
    Member member = {0};
    Error error = {0};
    Buf chunk = {0};
    bool ok = member_open(&member, path, "toc.dat", &error);

    reader->directory = path;
    while (ok && member.is_open && (reader->status == READ_MORE || reader->status == READ_DONE)) {
        buf_truncate(&chunk, 0);
        ok = member_read(&member, &chunk, READ_BYTES, &error);
        reader_feed(reader, buf_text(&chunk), chunk.length);
    }
    if (!ok) {
        error_copy(&reader->error, &error);
        reader->status = READ_DAMAGED;
    } else if (reader_finish(reader) == READ_DAMAGED) {
        buf_format(&reader->error.message, " of file \"%s\"", member.path.data);
    }
    member_free(&member);
    error_clear(&error);
    buf_free(&chunk);
    return reader->status;
}

Major reader_dump_major(const ArchiveReader *reader)
{
    if (reader->archive != NULL && reader->archive->minor_version > NEWEST_MINOR)
        return INT_MAX;
    return reader->has_header ? major_parse(reader->archive->dump_version) : 0;
}

Archive *reader_take(ArchiveReader *reader)
{
    Archive *archive = reader->archive;

    reader->archive = NULL;
    return archive;
}

void reader_free(ArchiveReader *reader)
{
    buf_free(&reader->definition);
    archive_free(reader->archive);
    error_clear(&reader->error);
    buf_free(&reader->pending);
    free(reader->dependencies.items);
    *reader = (ArchiveReader){0};
}
