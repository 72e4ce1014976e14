#include "patch/undo.h"

#include <inttypes.h>
#include <string.h>

#include "base/lexer.h"
#include "base/quote.h"
#include "base/sql.h"
#include "plan/kind.h"

#define FORGET_ROLES "DELETE FROM pg_catalog.pg_shdepend WHERE dbid = " SQL_THIS_DATABASE

const char undo_public_schema[] =
    "UPDATE pg_namespace n SET nspowner = 'pg_database_owner'::regrole, nspacl = (SELECT initprivs"
    " FROM pg_init_privs WHERE objoid = n.oid AND classoid = 'pg_namespace'::regclass)"
    " WHERE nspname = 'public';" FORGET_ROLES
    " AND classid = 'pg_namespace'::regclass AND objid = 'public'::regnamespace;\n";

const char undo_default_privileges[] =
    "DELETE FROM pg_default_acl; DELETE FROM pg_depend WHERE classid = 'pg_default_acl'::regclass;" FORGET_ROLES
    " AND classid = 'pg_default_acl'::regclass;\n";

#define LOWER_FLAG(flag, catalog, column)                                                          \
    "UPDATE pg_class c SET " flag " = false WHERE " flag " AND oid >= " SQL_FIRST_USER_OID         \
    " AND NOT EXISTS (SELECT FROM " catalog " WHERE " column " = c.oid);\n"

/* clang-format off */
const char undo_stale_flags[] =
    LOWER_FLAG("relhassubclass", "pg_inherits", "inhparent")
    LOWER_FLAG("relhasindex", "pg_index", "indrelid")
    LOWER_FLAG("relhastriggers", "pg_trigger", "tgrelid")
    LOWER_FLAG("relhasrules", "pg_rewrite", "ev_class");
/* clang-format on */

bool undo_is_in_extension(const ArchiveEntry *entry)
{
    return strstr(entry->defn, "\nALTER EXTENSION ") != NULL;
}

/* Leaves the cursor after the pattern, in the first statement that starts with it. */
static const Statement *find_statement(const Script *script, const char *pattern, Cursor *cursor,
                                       Span *captures)
{
    vec_each (statement, &script->statements) {
        *cursor = statement->tokens;
        if (sql_take(cursor, pattern, captures))
            return statement;
    }
    return NULL;
}

/* Base and range types bring shell types, functions and more generated names. */
static bool is_droppable(const ArchiveEntry *entry, const Script *definition)
{
    static const char *const kinds[] = {"AGGREGATE",
                                        "CHECK CONSTRAINT",
                                        "CONSTRAINT",
                                        "DEFAULT",
                                        "DOMAIN",
                                        "EVENT TRIGGER",
                                        "FK CONSTRAINT",
                                        "FOREIGN TABLE",
                                        "FUNCTION",
                                        "INDEX",
                                        "POLICY",
                                        "PROCEDURE",
                                        "MATERIALIZED VIEW",
                                        "RULE",
                                        "SCHEMA",
                                        "PUBLICATION",
                                        "SEQUENCE",
                                        "TABLE",
                                        "STATISTICS",
                                        "TRIGGER",
                                        "USER MAPPING",
                                        "VIEW"};
    Cursor cursor;

    for (size_t i = 0; i < lengthof(kinds); i++)
        if (text_is(entry->desc, kinds[i]))
            return true;
    return text_is(entry->desc, "TYPE") &&
           (find_statement(definition, "CREATE TYPE %q AS ENUM", &cursor, NULL) ||
            find_statement(definition, "CREATE TYPE %q AS (", &cursor, NULL));
}

/* pg_dump writes no DROP for these.  Ours must not repeat the column list or the row filter. */
static bool drop_from_publication(const Archive *archive, const ArchiveEntry *entry, Buf *out)
{
    Script script = {0};
    Cursor cursor;
    Span names[2];
    bool is_table = text_is(entry->desc, "PUBLICATION TABLE");
    bool ok = script_parse(&script, entry->defn, archive->standard_strings) &&
              script.statements.count == 1 &&
              find_statement(&script,
                             is_table ? "ALTER PUBLICATION %i ADD TABLE ONLY %q"
                                      : "ALTER PUBLICATION %i ADD TABLES IN SCHEMA %i %e",
                             &cursor, names);

    if (ok)
        buf_format(out, "ALTER PUBLICATION %.*s DROP %s %.*s;\n", SPAN_ARGS(names[0]),
                   is_table ? "TABLE ONLY" : "TABLES IN SCHEMA", SPAN_ARGS(names[1]));
    script_free(&script);
    return ok;
}

bool undo_drop(const Archive *archive, const ArchiveEntry *entry, Buf *out)
{
    if (text_starts_with(entry->desc, "PUBLICATION TABLE"))
        return drop_from_publication(archive, entry, out);

    Script script = {0};
    Cursor cursor;
    bool ok = !text_is_empty(entry->drop) && !undo_is_in_extension(entry) &&
              script_parse(&script, entry->defn, archive->standard_strings) &&
              is_droppable(entry, &script) &&
              script_parse(&script, entry->drop, archive->standard_strings) &&
              script.statements.count > 0;

    /* pg_dump's command would take the defaults of the table's children too. */
    if (ok && text_is(entry->desc, "DEFAULT")) {
        ok = find_statement(&script, "ALTER TABLE", &cursor, NULL) ||
             find_statement(&script, "ALTER FOREIGN TABLE", &cursor, NULL);
        if (ok) {
            sql_take(&cursor, "ONLY", NULL);
            buf_format(out, "ALTER TABLE ONLY %.*s;\n", SPAN_ARGS(sql_rest(cursor)));
        }
    } else if (ok) {
        buf_add_text(out, entry->drop);
    }
    script_free(&script);
    return ok;
}

/* The DROP of a view's separate rule puts a placeholder in its place. */
bool undo_leaves_trace(const ArchiveEntry *entry)
{
    return strstr(entry->defn, " REPLICA IDENTITY USING INDEX ") != NULL ||
           (text_is(entry->desc, "RULE") && !text_starts_with(entry->drop, "DROP "));
}

bool undo_remark(const Archive *archive, const ArchiveEntry *entry, Buf *out)
{
    size_t start = out->length;
    Script script = {0};

    /* initdb gives that schema a comment, which no entry would bring back. */
    bool ok = !text_is(entry->tag, "SCHEMA \"public\"") &&
              script_parse(&script, entry->defn, archive->standard_strings);

    vec_each (statement, &script.statements) {
        Cursor cursor = statement->tokens;

        ok = ok && sql_seek(&cursor, "IS %s %e", NULL);
        if (ok)
            buf_format(out, "%.*s NULL;\n",
                       SPAN_ARGS(sql_rest((Cursor){statement->tokens.at, cursor.end - 1})));
    }
    if (!ok)
        buf_truncate(out, start);
    script_free(&script);
    return ok;
}

/* A routine's tag is its plain name, and then the types of its arguments as SQL. */
static bool add_routine(const Archive *archive, const ArchiveEntry *entry, Buf *out)
{
    Script script = {0};
    Buf text = {0};
    Cursor cursor;
    Span parts[3];
    bool ok = script_parse(&script, entry->drop ? entry->drop : "", archive->standard_strings) &&
              find_statement(&script, "DROP %i %i . %i (", &cursor, parts);

    if (ok)
        sql_decode_name(&text, parts[2]);
    ok = ok && text_starts_with(entry->tag, text.data);
    if (ok) {
        const char *arguments = entry->tag + text.length;

        buf_truncate(&text, 0);
        buf_format(&text, "%.*s.%.*s%s", SPAN_ARGS(parts[1]), SPAN_ARGS(parts[2]),
                   text_is(arguments, "(*)") ? "()" : arguments);
        quote_literal(out, buf_span(&text));
        buf_add_text(out, "::regprocedure");
    }
    buf_free(&text);
    script_free(&script);
    return ok;
}

typedef struct PrivilegeList {
    const char *desc;
    const char *catalog;
    const char *column;
    const char *name_column; /* if the name alone identifies the object */
} PrivilegeList;

static const PrivilegeList *find_privilege_list(const ArchiveEntry *subject)
{
    static const PrivilegeList lists[] = {
        {"TABLE", "pg_class", "relacl", NULL},
        {"TYPE", "pg_type", "typacl", NULL},
        {"DOMAIN", "pg_type", "typacl", NULL},
        {"FUNCTION", "pg_proc", "proacl", NULL},
        {"PROCEDURE", "pg_proc", "proacl", NULL},
        {"AGGREGATE", "pg_proc", "proacl", NULL},
        {"SCHEMA", "pg_namespace", "nspacl", "nspname"},
        {"SERVER", "pg_foreign_server", "srvacl", "srvname"},
        {"FOREIGN DATA WRAPPER", "pg_foreign_data_wrapper", "fdwacl", "fdwname"}};
    const char *desc = kind_of(subject)->lane == LANE_RELATION ? "TABLE" : subject->desc;

    for (size_t i = 0; i < lengthof(lists); i++)
        if (text_is(desc, lists[i].desc))
            return &lists[i];
    return NULL;
}

/* An extension's member has no initial privileges until its ACL entries record them. */
bool undo_privileges(const Archive *archive, const ArchiveEntry *subject, Buf *out)
{
    const PrivilegeList *list = find_privilege_list(subject);
    Buf oid = {0};
    bool ok = true;

    if (list == NULL)
        return false;
    if (list->name_column != NULL) {
        buf_format(&oid, "(SELECT oid FROM %s WHERE %s = ", list->catalog, list->name_column);
        quote_literal(&oid, span_of(subject->tag));
        buf_add_char(&oid, ')');
    } else if (text_is(list->catalog, "pg_proc")) {
        ok = add_routine(archive, subject, &oid);
    } else {
        buf_format(&oid, "'%" PRIu32 "'::oid", subject->oid);
    }
    if (ok) {
        buf_format(out,
                   "UPDATE %s SET %s = NULL WHERE oid = %s;" FORGET_ROLES
                   " AND classid = '%s'::regclass AND objid = %s AND deptype IN ('a', 'i');\n",
                   list->catalog, list->column, oid.data, list->catalog, oid.data);
        buf_format(
            out,
            "DELETE FROM pg_init_privs WHERE objoid = %s AND classoid = '%s'::regclass AND privtype = 'e';\n",
            oid.data, list->catalog);
    }
    if (kind_of(subject)->lane == LANE_RELATION)
        buf_format(
            out,
            "UPDATE pg_attribute SET attacl = NULL WHERE attrelid = %s AND attacl IS NOT NULL;\n",
            oid.data);
    buf_free(&oid);
    return ok;
}

bool undo_concerns_public(const ArchiveEntry *entry)
{
    return text_is(entry->desc, "SCHEMA")
               ? text_is(entry->tag, "public")
               : text_is(entry->desc, "ACL") && text_is(entry->tag, "SCHEMA \"public\"");
}

/* All that CREATE OR REPLACE may not change stands before the language. */
static Span routine_head(const Script *script)
{
    if (script->statements.count != 1)
        return (Span){0};

    Cursor cursor = script->statements.items[0].tokens;
    const Token *first = cursor.at;
    return sql_take(&cursor, "CREATE", NULL) && sql_seek(&cursor, "LANGUAGE %i", NULL)
               ? sql_rest((Cursor){first, cursor.at - 2})
               : (Span){0};
}

static bool replace_routine(const Script *staged, const Script *real, Buf *out)
{
    Span head = routine_head(real);

    if (head.start == NULL || routine_head(staged).start == NULL ||
        !span_equal(head, routine_head(staged)))
        return false;

    Cursor cursor = real->statements.items[0].tokens;
    cursor.at++;
    buf_format(out, "CREATE OR REPLACE %.*s;\n", SPAN_ARGS(sql_rest(cursor)));
    return true;
}

/* Each label is two statements: one chooses its OID, and the next adds it. */
static bool keeps_labels(const Statement *staged, const Statement *staged_end,
                         const Statement *real, const Statement *real_end)
{
    for (; staged + 1 < staged_end && real + 1 < real_end; real += 2)
        if (span_equal(staged[0].text, real[0].text) && span_equal(staged[1].text, real[1].text))
            staged += 2;
    return staged == staged_end;
}

/*
 * Stock numbers the labels in their order, so all are added again.  Stored expressions hold a
 * label's OID, so each staged label must keep its own.
 */
static bool replace_enum(const Script *staged, const Script *real, uint32_t oid, Buf *out)
{
    const Statement *end = real->statements.items + real->statements.count;
    Cursor cursor;
    const Statement *then = find_statement(staged, "CREATE TYPE %q AS ENUM", &cursor, NULL);
    const Statement *now = find_statement(real, "CREATE TYPE %q AS ENUM", &cursor, NULL);

    if (then == NULL || now == NULL ||
        then - staged->statements.items != now - real->statements.items ||
        !keeps_labels(then + 1, staged->statements.items + staged->statements.count, now + 1, end))
        return false;
    for (ptrdiff_t i = 0; i <= now - real->statements.items; i++)
        if (!span_equal(staged->statements.items[i].text, real->statements.items[i].text))
            return false;
    buf_format(out, "DELETE FROM pg_enum WHERE enumtypid = '%" PRIu32 "';\n", oid);
    while (++now < end)
        buf_format(out, "%.*s;\n", SPAN_ARGS(now->text));
    return true;
}

bool undo_replace(const Archive *archive, const ArchiveEntry *staged, const ArchiveEntry *real,
                  Buf *out)
{
    bool is_routine = text_is(real->desc, "FUNCTION") || text_is(real->desc, "PROCEDURE");
    Script then = {0};
    Script now = {0};
    bool ok = (is_routine || text_is(real->desc, "TYPE")) && !undo_is_in_extension(staged) &&
              !undo_is_in_extension(real) &&
              script_parse(&then, staged->defn, archive->standard_strings) &&
              script_parse(&now, real->defn, archive->standard_strings) &&
              (is_routine ? replace_routine(&then, &now, out)
                          : replace_enum(&then, &now, real->oid, out));

    script_free(&then);
    script_free(&now);
    return ok;
}
