/*
 * A child's inherited checks move into its CREATE TABLE.  pg_dump adds each with an ALTER TABLE,
 * which reloads all the earlier ones: quadratic in their number.  The table is empty and has no
 * children yet, so either way makes the same rows.  The updates that then mark the checks as
 * inherited, one for each before 17, become one.
 */
#include "shortcut/rewrite.h"

#define MARK_PREFIX "UPDATE pg_catalog.pg_constraint SET conislocal = false WHERE contype = 'c' AND"

static void move_checks(Rewrite *rewrite)
{
    Statement *create = NULL;
    Span table[2] = {{0}, {0}};
    Span check[3];
    Buf sql = {0};

    vec_each (statement, &rewrite->script.statements) {
        Cursor cursor = statement->tokens;

        if (create == NULL) {
            if (sql_take(&cursor, "CREATE TABLE %q %p", table) ||
                sql_take(&cursor, "CREATE UNLOGGED TABLE %q %p", table))
                create = statement;
        } else if (sql_take(&cursor, "ALTER TABLE ONLY %q ADD CONSTRAINT %i CHECK %p %e", check) &&
                   span_equal(check[0], table[0])) {
            buf_format(&sql, ",\n    CONSTRAINT %.*s CHECK %.*s", SPAN_ARGS(check[1]),
                       SPAN_ARGS(check[2]));
            rewrite_drop(rewrite, statement);
        }
    }
    if (sql.length == 0)
        return;

    Cursor list = create->tokens;
    bool no_columns = sql_seek(&list, "TABLE %q ()", NULL);
    const char *closing = table[1].start + table[1].length - 1;
    int head = (int)(closing - create->text.start);
    rewrite_replace(rewrite, create,
                    arena_format(&rewrite->scratch, "%.*s%s%.*s", head, create->text.start,
                                 sql.data + (no_columns ? 1 : 0), (int)create->text.length - head,
                                 closing));
    buf_free(&sql);
}

/* The single update takes the place of the last, by when all the checks exist. */
static void fold_marks(Rewrite *rewrite)
{
    Statement *last = NULL;
    Span relation = {0};
    Span captures[2];
    Buf names = {0};

    vec_each (statement, &rewrite->script.statements) {
        Cursor cursor = statement->tokens;

        if (!sql_take(&cursor,
                      MARK_PREFIX " conname = %s AND conrelid = %s::pg_catalog.regclass %e",
                      captures) ||
            (last != NULL && !span_equal(captures[1], relation)))
            continue;
        relation = captures[1];
        buf_separate(&names, ",");
        buf_add_span(&names, captures[0]);
        rewrite_drop(rewrite, statement);
        last = statement;
    }
    if (last != NULL)
        rewrite_replace(rewrite, last,
                        arena_format(&rewrite->scratch,
                                     MARK_PREFIX " conrelid = %.*s::regclass AND conname IN (%s)",
                                     SPAN_ARGS(relation), names.data));
    buf_free(&names);
}

static void rewrite_checks(void *state, Rewrite *rewrite)
{
    if (text_is(rewrite->entry->desc, "TABLE")) {
        move_checks(rewrite);
        fold_marks(rewrite);
    }
}

const Shortcut shortcut_checks = {.rewrite = rewrite_checks};
