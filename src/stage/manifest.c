#include "stage/manifest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/copy_text.h"
#include "base/file.h"
#include "base/lines.h"
#include "base/path.h"
#include "stage/checksum.h"

#define SIGNATURE "pg_hoist stage\t"
#define FORMAT "3"
#define LAST_KEY "checksum\t"

#define DIGEST(row, catalog)                                                                       \
    "(SELECT md5(string_agg(concat(" row "), ',' ORDER BY oid)) FROM " catalog " c), "

#define ROWS(row, catalog)                                                                         \
    "(SELECT string_agg(r, ',' ORDER BY r COLLATE \"C\") FROM " catalog " c, concat(" row ") r), "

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

/* The libraries' present versions show an update that came after initdb. */
const char manifest_shared_query[] =
    "SELECT md5(concat_ws(';',"
    ROWS("to_jsonb(c) - 'rolpassword'", "pg_authid")
    ROWS("to_jsonb(c) - '{datfrozenxid,datminmxid}'::text[]", "pg_database")
    ROWS("c", "pg_auth_members") ROWS("c", "pg_db_role_setting") ROWS("c", "pg_parameter_acl")
    ROWS("c", "pg_replication_origin") ROWS("c", "pg_shdepend") ROWS("c", "pg_shdescription")
    ROWS("c", "pg_shseclabel") ROWS("c", "pg_tablespace")
    "pg_database_collation_actual_version('1'), (SELECT pg_collation_actual_version(oid)"
    " FROM pg_collation WHERE collname = 'und-x-icu'))),"
    " (SELECT rolpassword IS NOT NULL FROM pg_authid WHERE oid = '10')";
/* clang-format on */

/* Names are in no particular encoding, so they are compared as bytes. */
const char manifest_principals_query[] =
    "SELECT concat('role ', oid, ' ', encode(namesend(rolname), 'hex')) AS word, oid FROM pg_authid"
    " UNION ALL SELECT concat('tablespace ', oid, ' ', encode(namesend(spcname), 'hex')), oid"
    " FROM pg_tablespace";

static void add_flag(Buf *text, const char *key, bool value)
{
    lines_add(text, key, value ? "on" : "off");
}

bool manifest_write(const Manifest *manifest, const char *directory, Error *error)
{
    Buf text = {0};

    buf_add_text(&text, SIGNATURE FORMAT "\n");
    lines_add(&text, "bindir", manifest->bindir);
    lines_add(&text, "template", manifest->template);
    lines_add(&text, "shared", manifest->shared);
    lines_add(&text, "superuser", manifest->superuser);
    add_flag(&text, "has_password", manifest->has_password);
    add_flag(&text, "data_checksums", manifest->data_checksums);
    add_flag(&text, "statistics", manifest->statistics);
    add_flag(&text, "verified", manifest->verified);
    buf_format(&text, "next_xid\t%" PRIu64 "\n", manifest->next_xid);
    buf_format(&text, "next_multixact\t%" PRIu32 "\n", manifest->next_multixact);
    buf_format(&text, "downtime\t%.3f\nstaged_downtime\t%.3f\nchanged_downtime\t%.3f\n",
               manifest->downtime, manifest->staged_downtime, manifest->changed_downtime);
    vec_each (tablespace, &manifest->tablespaces)
        buf_format(&text, "tablespace\t%" PRIu32 "\n", *tablespace);
    vec_each (program, &manifest->programs) {
        buf_format(&text, "program\t%" PRIu32 "\t", program->checksum);
        copy_text_encode(&text, program->name);
        buf_add_char(&text, '\n');
    }
    vec_each (database, &manifest->databases)
        buf_format(&text, "database\t%" PRIu32 "\t%s\n", database->checksum, database->name);
    buf_format(&text, LAST_KEY "%" PRIu32 "\n", checksum_add(0, buf_span(&text)));

    bool ok = file_replace_in(directory, STAGE_MANIFEST, buf_span(&text), 0600, error);
    buf_free(&text);
    return ok;
}

bool manifest_write_unfinished(const char *directory, Error *error)
{
    return file_replace_in(directory, STAGE_MANIFEST, span_of(SIGNATURE FORMAT "\n"), 0600, error);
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

static double read_seconds(Span lines, const char *key)
{
    Span value = lines_find(lines, key);

    return value.start ? strtod(value.start, NULL) : 0;
}

static void read_lines(Manifest *manifest, Span lines)
{
    manifest->bindir = lines_text(&manifest->arena, lines, "bindir");
    manifest->template = lines_text(&manifest->arena, lines, "template");
    manifest->shared = lines_text(&manifest->arena, lines, "shared");
    manifest->superuser = lines_text(&manifest->arena, lines, "superuser");
    manifest->has_password = span_is(lines_find(lines, "has_password"), "on");
    manifest->data_checksums = span_is(lines_find(lines, "data_checksums"), "on");
    manifest->statistics = span_is(lines_find(lines, "statistics"), "on");
    manifest->verified = span_is(lines_find(lines, "verified"), "on");
    (void)!span_to_uint(lines_find(lines, "next_xid"), UINT64_MAX, &manifest->next_xid);
    manifest->changed_downtime = read_seconds(lines, "changed_downtime");
    manifest->downtime = read_seconds(lines, "downtime");
    manifest->staged_downtime = read_seconds(lines, "staged_downtime");
    for (Span key, value; lines_next(&lines, &key, &value);) {
        FileChecksum file;

        if (!lines_take_number(&value, &file.checksum))
            continue;
        if (span_is(key, "tablespace"))
            vec_push(&manifest->tablespaces, file.checksum);
        if (span_is(key, "next_multixact"))
            manifest->next_multixact = file.checksum;
        if (value.start == NULL)
            continue;
        file.name = copy_text_value(&manifest->arena, value);
        if (span_is(key, "program"))
            vec_push(&manifest->programs, file);
        else if (span_is(key, "database"))
            vec_push(&manifest->databases, file);
    }
}

/* The last line holds the checksum of all the text before it. */
static bool is_intact(Span text)
{
    Span last = span_after(text, "\n" LAST_KEY);
    uint64_t checksum;

    return last.start != NULL && span_to_uint(span_without_newlines(last), UINT32_MAX, &checksum) &&
           checksum ==
               checksum_add(0, (Span){text.start, text.length - last.length - strlen(LAST_KEY)});
}

bool manifest_read(Manifest *manifest, const char *directory, Error *error)
{
    const char *path = path_join(&manifest->arena, directory, STAGE_MANIFEST);
    Buf text = {0};

    if (!file_read(path, &text))
        return error_file(error, "read file", path);

    Span lines = buf_span(&text);
    bool intact = is_intact(lines);

    manifest->has_known_format = lines_begin(&lines, SIGNATURE FORMAT);
    if (manifest->has_known_format)
        read_lines(manifest, lines);
    buf_free(&text);
    if (!manifest->has_known_format)
        return error_set(error, "\"%s\" is not a manifest in a format that is known", path);
    return (intact && manifest->bindir && manifest->template) ||
           error_set(error, "\"%s\" is damaged or unfinished", path);
}

void manifest_free(Manifest *manifest)
{
    free(manifest->tablespaces.items);
    free(manifest->programs.items);
    free(manifest->databases.items);
    arena_free(&manifest->arena);
    *manifest = (Manifest){0};
}
