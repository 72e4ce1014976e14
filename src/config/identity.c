#include "config/identity.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/path.h"
#include "base/quote.h"
#include "base/sql.h"
#include "cluster/datadir.h"
#include "config/config_tree.h"

/* clang-format off */
static const char identity_query[] =
    "SELECT datname, pg_encoding_to_char(encoding), datcollate, datctype,"
    " CASE " SQL_FIELD("d", "datlocprovider") " WHEN 'i' THEN 'icu' WHEN 'b' THEN 'builtin' ELSE 'libc' END,"
    " coalesce(" SQL_FIELD("d", "datlocale") ", " SQL_FIELD("d", "daticulocale") "),"
    " (SELECT rolname FROM pg_authid WHERE oid = 10), current_setting('lc_monetary'),"
    " current_setting('data_checksums'), (SELECT " SQL_NUMBER("setting") " * CASE unit WHEN 'B' THEN 1"
    " ELSE " SQL_SETTING("wal_block_size") " END / 1048576 FROM pg_settings WHERE name = 'wal_segment_size')"
    " FROM pg_database d WHERE datname IN ('template0', 'template1', 'postgres')"
    " ORDER BY datname = 'postgres', datname";
/* clang-format on */

#define LOCALE_COLUMNS 6

/* The argument is the name that the new major has for the limit on origins. */
#define NEEDS_QUERY                                                                                \
    "SELECT concat(name), setting FROM pg_settings WHERE name IN ('wal_level',"                    \
    " 'max_replication_slots', 'output_plugin_libraries') AND EXISTS (SELECT FROM"                 \
    " pg_replication_slots WHERE slot_type = 'logical') UNION SELECT '%s', (SELECT setting FROM"   \
    " pg_settings WHERE name IN ('max_active_replication_origins', 'max_replication_slots')"       \
    " ORDER BY name LIMIT 1) FROM pg_subscription"

static bool read_needs(Identity *identity, const Cluster *cluster, Major major, Arena *arena,
                       Error *error)
{
    const char *sql =
        arena_format(arena, NEEDS_QUERY,
                     major_has(major, FEATURE_ORIGIN_LIMIT) ? "max_active_replication_origins"
                                                            : "max_replication_slots");
    Rows rows = {0};
    bool ok = !major_has(datadir_major(cluster->datadir), FEATURE_SLOT_TRANSFER) ||
              cluster_query(cluster, "template1", sql, &rows, error);

    identity->need_count = MIN_OF(rows.count, lengthof(identity->needs));
    for (size_t i = 0; i < identity->need_count; i++)
        identity->needs[i] = (Need){arena_strdup(arena, rows_text(&rows, i, 0)),
                                    arena_strdup(arena, rows_text(&rows, i, 1))};
    rows_free(&rows);
    return ok;
}

bool identity_read(Identity *identity, const Cluster *cluster, Major major, Arena *arena,
                   Error *error)
{
    Rows rows = {0};
    bool ok = cluster_query(cluster, "template1", identity_query, &rows, error) &&
              (rows.count > 0 || error_set(error, "could not find the template database of \"%s\"",
                                           cluster->datadir));

    *identity = (Identity){.superuser = arena_strdup(arena, rows_text(&rows, 0, LOCALE_COLUMNS)),
                           .monetary = arena_strdup(arena, rows_text(&rows, 0, LOCALE_COLUMNS + 1)),
                           .data_checksums = text_is(rows_text(&rows, 0, LOCALE_COLUMNS + 2), "on"),
                           .wal_segment_mb = rows_number(&rows, 0, LOCALE_COLUMNS + 3),
                           .locale_count = MIN_OF(rows.count, lengthof(identity->locales))};
    for (size_t i = 0; i < identity->locale_count; i++) {
        Locale *locale = &identity->locales[i];
        const char **const texts[LOCALE_COLUMNS] = {&locale->database, &locale->encoding,
                                                    &locale->collate,  &locale->ctype,
                                                    &locale->provider, &locale->name};

        for (size_t column = 0; column < LOCALE_COLUMNS; column++)
            *texts[column] = arena_strdup(arena, rows_text(&rows, i, column));
    }
    rows_free(&rows);
    return ok && (cluster->disposable || read_needs(identity, cluster, major, arena, error));
}

void identity_initdb_options(const Identity *identity, Major major, Args *out)
{
    const Locale *locale = &identity->locales[0];

    args_format(out, "--username=%s", identity->superuser);
    args_format(out, "--encoding=%s", locale->encoding);
    args_format(out, "--locale=%s", locale->ctype);
    if (!text_is(locale->collate, locale->ctype))
        args_format(out, "--lc-collate=%s", locale->collate);
    if (!text_is(identity->monetary, locale->ctype))
        args_format(out, "--lc-monetary=%s", identity->monetary);
    args_format(out, "--wal-segsize=%" PRIu64, identity->wal_segment_mb);
    if (identity->data_checksums || major_has(major, FEATURE_CHECKSUMS_BY_DEFAULT))
        args_add(out, identity->data_checksums ? "--data-checksums" : "--no-data-checksums");
    if (!text_is(locale->provider, "libc")) {
        args_format(out, "--locale-provider=%s", locale->provider);
        args_format(out, "--%s-locale=%s", locale->provider, locale->name);
    }
}

/* pg_upgrade ignores the letter case, and the encoding after a dot, which has many spellings. */
static bool is_same_locale(const char *old, const char *new)
{
    old = strcasecmp(old, "POSIX") == 0 ? "C" : old;
    new = strcasecmp(new, "POSIX") == 0 ? "C" : new;

    size_t length = strcspn(old, ".");
    return strcspn(new, ".") == length && strncasecmp(old, new, length) == 0;
}

static void compare(bool same, const char *what, const char *old, const char *new, Buf *out)
{
    if (!same)
        buf_format(out, "%s: \"%s\" in the old cluster, \"%s\" in the new.\n", what, old, new);
}

static void compare_locales(const Locale *old, const Locale *new, Buf *out)
{
    compare(text_is(old->encoding, new->encoding), "Encoding", old->encoding, new->encoding, out);
    compare(is_same_locale(old->collate, new->collate), "LC_COLLATE", old->collate, new->collate,
            out);
    compare(is_same_locale(old->ctype, new->ctype), "LC_CTYPE", old->ctype, new->ctype, out);
    compare(text_is(old->provider, new->provider), "Locale provider", old->provider, new->provider,
            out);
    compare(text_is(old->name, new->name), "ICU locale", old->name, new->name, out);
}

bool identity_is_uniform(const Identity *identity, Major major)
{
    Buf differences = {0};

    for (size_t i = 1; i < identity->locale_count; i++)
        compare_locales(&identity->locales[0], &identity->locales[i], &differences);

    bool uniform = differences.length == 0 || major_has(major, FEATURE_COPIES_LOCALE);
    buf_free(&differences);
    return uniform;
}

/* These databases hold only ASCII, and pg_upgrade drops them once it has compared their rows. */
static void write_locale(const Locale *locale, Buf *sql)
{
    const char *const parts[][2] = {
        {"UPDATE pg_database SET datcollversion = NULL, encoding = pg_char_to_encoding(",
         locale->encoding},
        {"), datcollate = ", locale->collate},
        {", datctype = ", locale->ctype},
        {", datlocprovider = ", text_is(locale->provider, "icu") ? "i" : "c"},
        {", daticulocale = nullif(", locale->name},
        {", '') WHERE datname = ", locale->database}};

    for (size_t i = 0; i < lengthof(parts); i++) {
        buf_add_text(sql, parts[i][0]);
        quote_literal(sql, span_of(parts[i][1]));
    }
    buf_add_char(sql, ';');
}

static bool append_needs(const Identity *identity, const char *datadir, Error *error)
{
    Arena arena = {0};
    const char *path = path_join(&arena, datadir, "postgresql.conf");
    Buf text = {0};
    bool ok = file_read(path, &text) || error_file(error, "read file", path);

    buf_add_text(&text, "\n# pg_hoist: " IDENTITY_REASON "\n");
    for (size_t i = 0; i < identity->need_count; i++) {
        buf_format(&text, "%s = ", identity->needs[i].name);
        config_tree_quote(&text, identity->needs[i].value);
        buf_add_char(&text, '\n');
    }
    ok = ok && file_replace(path, buf_span(&text), file_mode(path), error);
    buf_free(&text);
    arena_free(&arena);
    return ok;
}

bool identity_complete(const Identity *identity, const Cluster *new, Major major, Error *error)
{
    Buf sql = {0};

    for (size_t i = 1; i < identity->locale_count; i++)
        write_locale(&identity->locales[i], &sql);

    bool ok = (identity_is_uniform(identity, major) ||
               cluster_execute(new, "template1", sql.data, error)) &&
              (identity->need_count == 0 || append_needs(identity, new->datadir, error));
    buf_free(&sql);
    return ok;
}

void identity_compare(const Identity *old, const Identity *new, Major major, Arena *arena, Buf *out)
{
    compare(text_is(old->superuser, new->superuser), "Superuser", old->superuser, new->superuser,
            out);
    compare(old->data_checksums == new->data_checksums, "Data checksums",
            old->data_checksums ? "on" : "off", new->data_checksums ? "on" : "off", out);
    compare(old->wal_segment_mb == new->wal_segment_mb, "WAL segment size",
            arena_format(arena, "%" PRIu64 "MB", old->wal_segment_mb),
            arena_format(arena, "%" PRIu64 "MB", new->wal_segment_mb), out);

    /* The second database mostly differs as the first does. */
    size_t length = out->length;
    for (size_t i = 0; i < old->locale_count && !major_has(major, FEATURE_COPIES_LOCALE); i++)
        for (size_t j = 0; j < new->locale_count && out->length == length; j++)
            if (text_is(old->locales[i].database, new->locales[j].database) &&
                !text_is(old->locales[i].database, "template0"))
                compare_locales(&old->locales[i], &new->locales[j], out);
}
