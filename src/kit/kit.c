#include "kit/kit.h"

#include <inttypes.h>
#include <string.h>

#include "base/lines.h"
#include "cluster/datadir.h"

#define FIRST_LINE "pg_hoist kit\t1"

void kit_format_manifest(const KitManifest *manifest, Buf *out)
{
    Span rest = buf_span(&manifest->relations);
    Span line;

    buf_format(
        out,
        FIRST_LINE
        "\nold_system\t%s\nold_checkpoint\t%s\nold_timeline\t%s\nold_checksums\t%s\nnew_version\t%s\n",
        manifest->old_system, manifest->old_checkpoint, manifest->old_timeline,
        manifest->old_checksums, manifest->new_version);
    while (span_split(&rest, '\n', &line) && line.length > 0)
        buf_format(out, "relation\t%.*s\n", SPAN_ARGS(line));
}

bool kit_parse_manifest(KitManifest *manifest, Span text, Arena *arena, Error *error)
{
    bool known = lines_begin(&text, FIRST_LINE);

    manifest->old_system = lines_raw(arena, text, "old_system");
    manifest->old_checkpoint = lines_raw(arena, text, "old_checkpoint");
    manifest->old_timeline = lines_raw(arena, text, "old_timeline");
    manifest->old_checksums = lines_raw(arena, text, "old_checksums");
    manifest->new_version = lines_raw(arena, text, "new_version");
    for (Span key, value; lines_next(&text, &key, &value);)
        if (span_is(key, "relation"))
            buf_add_line(&manifest->relations, value);
    return (known && manifest->old_system && manifest->old_checkpoint && manifest->old_timeline &&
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
