#include "kit/kit.h"

#include <inttypes.h>
#include <string.h>

#include "base/lines.h"
#include "cluster/datadir.h"

#define FIRST_LINE "pg_hoist kit\t2"
#define FIRST_LINE_OF_ONE_PART "pg_hoist kit\t1"

void kit_format_manifest(const KitManifest *manifest, Buf *out)
{
    const char *const lines[][2] = {
        {"old_system", manifest->old_system},     {"old_checkpoint", manifest->old_checkpoint},
        {"old_timeline", manifest->old_timeline}, {"old_checksums", manifest->old_checksums},
        {"new_version", manifest->new_version},   {"identity", manifest->identity},
        {"superuser", manifest->superuser},       {"check", manifest->is_check ? "yes" : NULL}};
    Span rest = buf_span(&manifest->relations);
    Span line;

    buf_add_text(out, FIRST_LINE "\n");
    for (size_t i = 0; i < lengthof(lines); i++)
        lines_add(out, lines[i][0], lines[i][1]);
    while (span_split(&rest, '\n', &line) && line.length > 0)
        buf_format(out, "relation\t%.*s\n", SPAN_ARGS(line));
}

bool kit_parse_manifest(KitManifest *manifest, Span text, Arena *arena, Error *error)
{
    bool has_parts = lines_begin(&text, FIRST_LINE);
    bool known = has_parts || lines_begin(&text, FIRST_LINE_OF_ONE_PART);
    Buf facts = {0};

    buf_truncate(&manifest->relations, 0);
    for (Span key, value; lines_next(&text, &key, &value);) {
        if (span_is(key, "relation"))
            buf_add_line(&manifest->relations, value);
        else
            buf_format(&facts, "%.*s\t%.*s\n", SPAN_ARGS(key), SPAN_ARGS(value));
    }
    text = buf_span(&facts);
    manifest->old_system = lines_text(arena, text, "old_system");
    manifest->old_checkpoint = lines_text(arena, text, "old_checkpoint");
    manifest->old_timeline = lines_text(arena, text, "old_timeline");
    manifest->old_checksums = lines_text(arena, text, "old_checksums");
    manifest->new_version = lines_text(arena, text, "new_version");
    manifest->identity = has_parts ? lines_text(arena, text, "identity") : manifest->old_checkpoint;
    manifest->superuser = lines_text(arena, text, "superuser");
    manifest->is_check = span_is(lines_find(text, "check"), "yes");
    buf_free(&facts);
    return (known && manifest->old_system && manifest->identity && manifest->old_timeline &&
            manifest->old_checksums && manifest->new_version) ||
           error_set(error, "the kit's manifest is damaged, or was written by a later pg_hoist");
}

void kit_add_checksum(Buf *checksums, uint32_t sum, uint64_t size, const char *member)
{
    buf_format(checksums, "%08" PRIx32 " %" PRIu64 " %s\n", sum, size, member);
}

static bool take_number(Span *path, uint32_t *number)
{
    Span part;
    uint64_t value = 0;
    bool ok = span_split(path, '/', &part) && span_to_uint(part, UINT32_MAX, &value);

    *number = (uint32_t)value;
    return ok;
}

bool kit_parse_database(const char *path, KitDatabase *database)
{
    Span rest = span_of(path);
    Span part;

    database->tablespace = DEFAULT_TABLESPACE;
    return span_split(&rest, '/', &part) &&
           (span_is(part, "base") ||
            (span_is(part, "pg_tblspc") && take_number(&rest, &database->tablespace) &&
             span_split(&rest, '/', &part))) &&
           take_number(&rest, &database->oid) && rest.start == NULL;
}

bool kit_relation_key(KitDatabase database, const char *name, Buf *key)
{
    size_t digits = strspn(name, "0123456789");

    buf_truncate(key, 0);
    buf_format(key, "%" PRIu32 "\t%" PRIu32 "\t%.*s", database.tablespace, database.oid,
               (int)digits, name);
    return digits > 0;
}
