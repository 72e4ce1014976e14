#include "upgrade/prelude.h"

#include <stdlib.h>

#include "base/quote.h"
#include "plan/render.h"

static PreludeCommand *add(Prelude *prelude, const ArchiveEntry *entry, const char *database,
                           const char *sql)
{
    PreludeCommand command = {entry, database, arena_strdup(&prelude->arena, sql ? sql : ""), false,
                              false};

    vec_push(&prelude->commands, command);
    return &prelude->commands.items[prelude->commands.count - 1];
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
 * No buffer may hold a page of the database when the staged files replace its own.  A copy
 * through the WAL, the default before 18, would leave some, and so would any connection, such
 * as that of a background worker which visits each new database.
 */
static void plan_adoption(Prelude *prelude, const ArchiveEntry *creation)
{
    Script script = {0};
    Buf sql = {0};

    script_parse(&script, creation->defn, prelude->archive->standard_strings);
    vec_each (statement, &script.statements)
        buf_format(&sql, "%.*s%s ALLOW_CONNECTIONS = false;", SPAN_ARGS(statement->text),
                   sql_seek(&statement->tokens, "STRATEGY = FILE_COPY", NULL)
                       ? ""
                       : " STRATEGY = FILE_COPY");
    add(prelude, creation, prelude->maintenance_database, sql.data)->then_install = true;

    buf_truncate(&sql, 0);
    buf_add_text(&sql, "ALTER DATABASE ");
    quote_identifier(&sql, creation->tag);
    buf_add_text(&sql, " ALLOW_CONNECTIONS true");
    add(prelude, creation, prelude->maintenance_database, sql.data);
    script_free(&script);
    buf_free(&sql);
}

void prelude_plan(Prelude *prelude)
{
    const ArchiveEntry *creation = archive_first(prelude->archive, "DATABASE");
    const ArchiveEntry *properties = archive_first(prelude->archive, "DATABASE PROPERTIES");
    const char *elsewhere = prelude->maintenance_database;
    Buf owner = {0};

    if (prelude->clean && properties != NULL)
        add(prelude, properties, elsewhere, properties->drop);
    if (prelude->clean)
        add(prelude, creation, elsewhere, creation->drop);
    if (prelude->adopted)
        plan_adoption(prelude, creation);
    else
        add(prelude, creation, elsewhere, creation->defn);
    render_owner(creation, &owner);
    add(prelude, creation, elsewhere, owner.data)->reconnect = true;
    if (properties != NULL) {
        bool reconnect = changes_settings(prelude->archive, properties);

        add(prelude, properties, prelude->database, properties->defn)->reconnect = reconnect;
    }
    add(prelude, creation, prelude->database, "COPY (SELECT current_user) TO STDOUT");
    buf_free(&owner);
}

void prelude_free(Prelude *prelude)
{
    free(prelude->commands.items);
    arena_free(&prelude->arena);
}
