#include "engine/create_database.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/quote.h"
#include "plan/render.h"

static CreationCommand *add(Creation *creation, const ArchiveEntry *entry, const char *database,
                            const char *sql)
{
    CreationCommand command = {entry, database, arena_strdup(&creation->arena, sql ? sql : ""),
                               false, false};

    vec_push(&creation->commands, command);
    return &creation->commands.items[creation->commands.count - 1];
}

/* A database's own settings reach only the connections that are opened after them. */
static bool changes_settings(const Archive *archive, const ArchiveEntry *properties)
{
    Script script = {0};
    bool found = !script_parse(&script, properties->defn, archive->standard_strings);

    vec_each (statement, &script.statements)
        found |= !sql_take(&statement->tokens, "UPDATE pg_catalog.pg_database", NULL);
    script_free(&script);
    return found;
}

/*
 * No buffer may hold a page of the database when the staged files become its own.  So it allows no
 * connection, such as that of a background worker which visits each new database.  With the staged
 * row there is no copy of template0 to throw away.  Otherwise that must not go through the WAL, the
 * default before 18.
 */
static void write_closed_database(const Creation *creation, const ArchiveEntry *definition,
                                  Buf *sql)
{
    Script script = {0};

    if (!text_is_empty(creation->staged_row)) {
        buf_format(sql, "%sUPDATE pg_catalog.pg_database SET datname = ", creation->staged_row);
        quote_literal(sql, span_of(definition->tag));
        buf_format(sql, " WHERE oid = '%" PRIu32 "'", creation->oid);
        return;
    }
    script_parse(&script, definition->defn, creation->archive->standard_strings);
    vec_each (statement, &script.statements)
        buf_format(sql, "%.*s%s ALLOW_CONNECTIONS = false;", SPAN_ARGS(statement->text),
                   sql_seek(&statement->tokens, "STRATEGY = FILE_COPY", NULL)
                       ? ""
                       : " STRATEGY = FILE_COPY");
    script_free(&script);
}

static void plan_reuse(Creation *creation, const ArchiveEntry *definition)
{
    Buf sql = {0};

    write_closed_database(creation, definition, &sql);
    add(creation, definition, creation->maintenance_database, sql.data)->then_install = true;

    buf_truncate(&sql, 0);
    buf_add_text(&sql, "ALTER DATABASE ");
    quote_identifier(&sql, definition->tag);
    buf_add_text(&sql, " ALLOW_CONNECTIONS true");
    add(creation, definition, creation->maintenance_database, sql.data);
    buf_free(&sql);
}

void create_database_plan(Creation *creation)
{
    const ArchiveEntry *definition = archive_first(creation->archive, "DATABASE");
    const ArchiveEntry *properties = archive_first(creation->archive, "DATABASE PROPERTIES");
    const char *elsewhere = creation->maintenance_database;
    Buf owner = {0};

    if (creation->clean && properties != NULL)
        add(creation, properties, elsewhere, properties->drop);
    if (creation->clean)
        add(creation, definition, elsewhere, definition->drop);
    if (creation->reused)
        plan_reuse(creation, definition);
    else
        add(creation, definition, elsewhere, definition->defn);
    render_owner(definition, &owner);
    add(creation, definition, elsewhere, owner.data)->reconnect = true;
    if (properties != NULL) {
        bool reconnect = changes_settings(creation->archive, properties);

        add(creation, properties, creation->database, properties->defn)->reconnect = reconnect;
    }
    if (creation->ask_user)
        add(creation, definition, creation->database, "COPY (SELECT current_user) TO STDOUT");
    buf_free(&owner);
}

void create_database_free(Creation *creation)
{
    free(creation->commands.items);
    arena_free(&creation->arena);
}
