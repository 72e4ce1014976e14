/*
 * Inherited columns are marked as such by one UPDATE at the end of the batch.  pg_dump 15 and 16
 * send one for each column, and each makes the server rebuild the whole table's cache entry.
 * No later command reads attislocal or sets it back.
 */
#include "shortcut/rewrite.h"

#define UPDATE_PREFIX "UPDATE pg_catalog.pg_attribute SET attislocal = false WHERE"

static void add_row(Buf *rows, Rewrite *rewrite, Span relation, Span column)
{
    buf_separate(rows, ",");
    buf_add_char(rows, '(');
    rewrite_add_relation(rewrite, relation, rows);
    buf_format(rows, ",%.*s::name)", SPAN_ARGS(column));
}

static bool take_column_list(Buf *rows, Rewrite *rewrite, Cursor cursor)
{
    size_t start = rows->length;
    Span relation;
    Span column;

    if (!sql_take(&cursor, "attrelid = %s::pg_catalog.regclass AND attname IN (", &relation))
        return false;
    while (sql_take(&cursor, "%s", &column)) {
        add_row(rows, rewrite, relation, column);
        if (sql_take(&cursor, ") %e", NULL))
            return true;
        if (!sql_take(&cursor, ",", NULL))
            break;
    }
    buf_truncate(rows, start);
    return false;
}

static void put_off(void *state, Rewrite *rewrite)
{
    Span captures[2];

    if (!rewrite_is_table(rewrite))
        return;
    vec_each (statement, &rewrite->script.statements) {
        Cursor cursor = statement->tokens;

        if (!sql_take(&cursor, UPDATE_PREFIX, NULL))
            continue;
        if (sql_take(&cursor, "attname = %s AND attrelid = %s::pg_catalog.regclass %e", captures))
            add_row(state, rewrite, captures[1], captures[0]);
        else if (!take_column_list(state, rewrite, cursor))
            continue;
        rewrite_drop(rewrite, statement);
    }
}

static void flush(void *state, Buf *out)
{
    Buf *rows = state;

    if (rows->length > 0)
        buf_format(out,
                   "UPDATE pg_catalog.pg_attribute a SET attislocal = false"
                   " FROM (VALUES %s) v(relation, name)"
                   " WHERE a.attrelid = v.relation AND a.attname = v.name AND a.attislocal;\n",
                   rows->data);
    buf_free(rows);
}

const Shortcut shortcut_columns = {.state_size = sizeof(Buf), .rewrite = put_off, .flush = flush};
