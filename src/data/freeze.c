#include "data/freeze.h"

#include <stdlib.h>
#include <string.h>

#include "base/quote.h"

/* Foreign keys to a table show as its triggers.  A subscriber would truncate its own rows. */
static void ask_about(const char *schema, const char *table, Buf *sql)
{
    Buf name = {0};

    quote_qualified(&name, schema, table);
    buf_add_text(sql, "COPY (SELECT FROM pg_catalog.pg_class WHERE oid = pg_catalog.to_regclass(");
    quote_literal(sql, buf_span(&name));
    buf_add_text(sql, ")::pg_catalog.oid AND NOT relhastriggers"
                      " AND pg_catalog.pg_relation_size(oid::pg_catalog.regclass) = '0'"
                      " AND pg_catalog.has_table_privilege(oid, 'TRUNCATE'::pg_catalog.text)"
                      " AND NOT EXISTS (SELECT FROM pg_catalog.pg_publication"
                      " WHERE pg_catalog.current_setting('wal_level') = 'logical')) TO STDOUT");
    buf_free(&name);
}

static void ask(const ArchiveEntry *entry, Buf *sql)
{
    ask_about(entry->schema, entry->tag, sql);
}

void freezes_trial(Buf *sql)
{
    ask_about("pg_catalog", "pg_class", sql);
}

Buf *freezes_add(Freezes *freezes, const ArchiveEntry *entry, Buf *sql)
{
    ask(entry, sql);
    vec_push(&freezes->all, (Freeze){.entry = entry});
    return &freezes->all.items[freezes->all.count - 1].rest;
}

static void add_command(const char *verb, const ArchiveEntry *entry, Buf *sql)
{
    buf_format(sql, "%s TABLE ONLY ", verb);
    quote_qualified(sql, entry->schema, entry->tag);
    buf_add_text(sql, ";\n");
}

/* The lock needs the privilege, and the answer holds only under the lock, so it is asked twice. */
bool freezes_next(Freezes *freezes, Buf *sql)
{
    if (freezes->made == freezes->all.count)
        return false;

    const Freeze *freeze = &freezes->all.items[freezes->made];
    const char *copy = freeze->entry->copy;
    bool allowed = freezes->allowed;

    freezes->allowed = false;
    freezes->locked = allowed && !freezes->locked;
    if (freezes->locked) {
        add_command("LOCK", freeze->entry, sql);
        ask(freeze->entry, sql);
        return true;
    }
    if (allowed) {
        add_command("TRUNCATE", freeze->entry, sql);
        buf_format(sql, "%.*s WITH (FREEZE);\n", (int)(strrchr(copy, ';') - copy), copy);
    } else {
        buf_add_text(sql, copy);
    }
    buf_add_span(sql, buf_span(&freeze->rest));
    freezes->made++;
    return true;
}

void freezes_free(Freezes *freezes)
{
    vec_each (freeze, &freezes->all)
        buf_free(&freeze->rest);
    free(freezes->all.items);
}
