#include "stage/manifest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/copy_text.h"
#include "base/file.h"
#include "base/path.h"
#include "stage/checksum.h"

#define SIGNATURE "pg_hoist stage\t"
#define FORMAT "2"
#define LAST_KEY "checksum\t"

#define DIGEST(row, catalog)                                                                       \
    "(SELECT md5(string_agg(concat(" row "), ',' ORDER BY oid)) FROM " catalog " c), "

/* The settings change what a dump's expressions mean. */
/* clang-format off */
const char manifest_template_query[] =
    "SELECT md5(concat("
    DIGEST("c", "pg_collation")
    DIGEST("c", "pg_namespace")
    DIGEST("(oid, relname, relnatts, relacl)", "pg_class")
    DIGEST("(oid, proname, proargtypes, proacl)", "pg_proc")
    DIGEST("(oid, typname)", "pg_type")
    DIGEST("(oid, extversion)", "pg_extension")
    "current_setting('array_nulls'), current_setting('lc_monetary'),"
    " current_setting('transform_null_equals')))";
/* clang-format on */

/* Names are in no particular encoding, so they are compared as bytes. */
const char manifest_principals_query[] =
    "SELECT concat('role ', oid, ' ', encode(namesend(rolname), 'hex')) AS word, oid FROM pg_authid"
    " UNION ALL SELECT concat('tablespace ', oid, ' ', encode(namesend(spcname), 'hex')), oid"
    " FROM pg_tablespace";

bool manifest_write(const Manifest *manifest, const char *directory, Error *error)
{
    char *path = mem_format("%s/" STAGE_MANIFEST, directory);
    Buf text = {0};

    buf_add_text(&text, SIGNATURE FORMAT "\nbindir\t");
    copy_text_encode(&text, manifest->bindir);
    buf_format(&text, "\ntemplate\t%s\ndata_checksums\t%s\n", manifest->template,
               manifest->data_checksums ? "on" : "off");
    buf_format(&text, "checked\t%s\ndowntime\t%.3f\nstaged_downtime\t%.3f\n",
               manifest->checked ? "yes" : "no", manifest->downtime, manifest->staged_downtime);
    vec_each (program, &manifest->programs) {
        buf_format(&text, "program\t%" PRIu32 "\t", program->checksum);
        copy_text_encode(&text, program->name);
        buf_add_char(&text, '\n');
    }
    vec_each (database, &manifest->databases)
        buf_format(&text, "database\t%" PRIu32 "\t%s\n", database->checksum, database->name);
    buf_format(&text, LAST_KEY "%" PRIu32 "\n", checksum_add(0, buf_span(&text)));

    bool ok = file_replace(path, buf_span(&text), 0600, error);
    buf_free(&text);
    free(path);
    return ok;
}

bool manifest_write_unfinished(const char *directory, Error *error)
{
    char *path = mem_format("%s/" STAGE_MANIFEST, directory);
    bool ok = file_replace(path, span_of(SIGNATURE FORMAT "\n"), 0600, error);

    free(path);
    return ok;
}

bool manifest_exists(const char *directory)
{
    Buf text = {0};
    bool found =
        file_read_in(directory, STAGE_MANIFEST, &text) && text_starts_with(text.data, SIGNATURE);

    buf_free(&text);
    return found;
}

const FileChecksum *manifest_find(const Manifest *manifest, uint32_t oid)
{
    vec_each (database, &manifest->databases)
        if (strtoul(database->name, NULL, 10) == oid)
            return database;
    return NULL;
}

bool manifest_is_used(const char *directory)
{
    return file_exists_in(directory, STAGE_USED_MARK);
}

static void read_line(Manifest *manifest, Span key, Span value)
{
    Span number;
    uint64_t checksum;
    const char *text = copy_text_value(&manifest->arena, value);

    if (span_is(key, "bindir"))
        manifest->bindir = text;
    else if (span_is(key, "template"))
        manifest->template = text;
    else if (span_is(key, "data_checksums"))
        manifest->data_checksums = span_is(value, "on");
    else if (span_is(key, "checked"))
        manifest->checked = span_is(value, "yes");
    else if (span_is(key, "downtime"))
        manifest->downtime = strtod(text, NULL);
    else if (span_is(key, "staged_downtime"))
        manifest->staged_downtime = strtod(text, NULL);
    if (!span_split(&value, '\t', &number) || value.start == NULL ||
        !span_to_uint(number, UINT32_MAX, &checksum))
        return;

    FileChecksum file = {text + number.length + 1, (uint32_t)checksum};
    if (span_is(key, "program"))
        vec_push(&manifest->programs, file);
    else if (span_is(key, "database"))
        vec_push(&manifest->databases, file);
}

bool manifest_read(Manifest *manifest, const char *directory, Error *error)
{
    const char *path = path_join(&manifest->arena, directory, STAGE_MANIFEST);
    Buf text = {0};
    Span line;
    Span key;
    bool intact = false;

    if (!file_read(path, &text))
        return error_file(error, "read file", path);
    manifest->has_known_format = text_starts_with(text.data, SIGNATURE FORMAT "\n");
    for (Span rest = buf_span(&text); !intact && span_split(&rest, '\n', &line);) {
        Span before = {text.data, (size_t)(line.start - buf_text(&text))};
        uint64_t checksum;

        if (!span_split(&line, '\t', &key) || line.start == NULL)
            continue;
        if (span_is(key, "checksum"))
            intact = span_to_uint(line, UINT32_MAX, &checksum) &&
                     checksum == checksum_add(0, before) && rest.length == 0;
        else
            read_line(manifest, key, line);
    }

    buf_free(&text);
    if (!manifest->has_known_format)
        return error_set(error, "\"%s\" is not a manifest in a format that is known", path);
    return (intact && manifest->bindir && manifest->template) ||
           error_set(error, "\"%s\" is damaged or unfinished", path);
}

void manifest_free(Manifest *manifest)
{
    free(manifest->programs.items);
    free(manifest->databases.items);
    arena_free(&manifest->arena);
    *manifest = (Manifest){0};
}
