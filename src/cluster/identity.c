#include "cluster/identity.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/sql.h"

/* Columns that some versions lack are read through JSON. */
#define QUERY                                                                                      \
    "SELECT (SELECT rolname FROM pg_authid WHERE oid = 10), pg_encoding_to_char(encoding),"        \
    " datcollate, datctype, current_setting('lc_monetary'),"                                       \
    " CASE row_to_json(d)->>'datlocprovider' WHEN 'i' THEN 'icu' WHEN 'b' THEN 'builtin'"          \
    " ELSE 'libc' END, coalesce(row_to_json(d)->>'datlocale', row_to_json(d)->>'daticulocale'),"   \
    " current_setting('data_checksums'), (SELECT " SQL_NUMBER(                                     \
        "setting") " * CASE unit"                                                                  \
                   " WHEN 'B' THEN 1 ELSE " SQL_SETTING(                                           \
                       "wal_block_size") " END / 1048576 FROM pg_settings"                         \
                                         " WHERE name = 'wal_segment_size') FROM pg_database d WHERE datname = '%s'"

bool identity_read(Identity *identity, const Cluster *cluster, Major major, Arena *arena,
                   Error *error)
{
    const char **const texts[] = {&identity->superuser, &identity->encoding, &identity->collate,
                                  &identity->ctype,     &identity->monetary, &identity->provider,
                                  &identity->locale};
    const char *sql = arena_format(
        arena, QUERY, major_has(major, FEATURE_COPIES_LOCALE) ? "template0" : "template1");
    Rows rows = {0};
    bool ok = cluster_query(cluster, "template1", sql, &rows, error) &&
              (rows.count == 1 || error_set(error, "could not find the template database of \"%s\"",
                                            cluster->datadir));

    for (size_t i = 0; i < lengthof(texts); i++)
        *texts[i] = arena_strdup(arena, rows_text(&rows, 0, i));
    identity->data_checksums = text_is(rows_text(&rows, 0, lengthof(texts)), "on");
    identity->wal_segment_mb = rows_number(&rows, 0, lengthof(texts) + 1);
    rows_free(&rows);
    return ok;
}

void identity_initdb_options(const Identity *identity, Major major, Args *out)
{
    Arena arena = {0};

    args_add(out, arena_format(&arena, "--username=%s", identity->superuser));
    args_add(out, arena_format(&arena, "--encoding=%s", identity->encoding));
    args_add(out, arena_format(&arena, "--locale=%s", identity->ctype));
    if (!text_is(identity->collate, identity->ctype))
        args_add(out, arena_format(&arena, "--lc-collate=%s", identity->collate));
    if (!text_is(identity->monetary, identity->ctype))
        args_add(out, arena_format(&arena, "--lc-monetary=%s", identity->monetary));
    args_add(out, arena_format(&arena, "--wal-segsize=%" PRIu64, identity->wal_segment_mb));
    if (identity->data_checksums || major_has(major, FEATURE_CHECKSUMS_BY_DEFAULT))
        args_add(out, identity->data_checksums ? "--data-checksums" : "--no-data-checksums");
    if (!text_is(identity->provider, "libc")) {
        args_add(out, arena_format(&arena, "--locale-provider=%s", identity->provider));
        args_add(out, arena_format(&arena, "--%s-locale=%s", identity->provider, identity->locale));
    }
    arena_free(&arena);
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

void identity_compare(const Identity *old, const Identity *new, Major major, Arena *arena, Buf *out)
{
    compare(text_is(old->superuser, new->superuser), "Superuser", old->superuser, new->superuser,
            out);
    compare(old->data_checksums == new->data_checksums, "Data checksums",
            old->data_checksums ? "on" : "off", new->data_checksums ? "on" : "off", out);
    compare(old->wal_segment_mb == new->wal_segment_mb, "WAL segment size",
            arena_format(arena, "%" PRIu64 "MB", old->wal_segment_mb),
            arena_format(arena, "%" PRIu64 "MB", new->wal_segment_mb), out);
    if (major_has(major, FEATURE_COPIES_LOCALE))
        return;
    compare(text_is(old->encoding, new->encoding), "Encoding", old->encoding, new->encoding, out);
    compare(is_same_locale(old->collate, new->collate), "LC_COLLATE", old->collate, new->collate,
            out);
    compare(is_same_locale(old->ctype, new->ctype), "LC_CTYPE", old->ctype, new->ctype, out);
    compare(text_is(old->provider, new->provider), "Locale provider", old->provider, new->provider,
            out);
    compare(text_is(old->locale, new->locale), "ICU locale", old->locale, new->locale, out);
}
