/*
 * The frozen XIDs of a batch's tables are set by one UPDATE at its end.  No command of the
 * restore reads them, and none writes them again, because none may rewrite a table.
 */
#include "shortcut/rewrite.h"

#define UPDATE_PATTERN                                                                             \
    "UPDATE pg_catalog.pg_class SET relfrozenxid = %s, relminmxid = %s WHERE oid = %s"

static void put_off(void *state, Rewrite *rewrite)
{
    Buf *rows = state;
    Span captures[3];

    if (!rewrite_is_table(rewrite))
        return;
    vec_each (statement, &rewrite->script.statements) {
        Cursor cursor = statement->tokens;

        if (!sql_take(&cursor, UPDATE_PATTERN, captures) ||
            !(sql_take(&cursor, "%e", NULL) || sql_take(&cursor, "::pg_catalog.regclass %e", NULL)))
            continue;
        buf_separate(rows, ",");
        buf_add_char(rows, '(');
        rewrite_add_relation(rewrite, captures[2], rows);
        buf_format(rows, ",%.*s::xid,%.*s::xid)", SPAN_ARGS(captures[0]), SPAN_ARGS(captures[1]));
        rewrite_drop(rewrite, statement);
    }
}

static void flush(void *state, Buf *out)
{
    Buf *rows = state;

    if (rows->length > 0)
        buf_format(out,
                   "UPDATE pg_catalog.pg_class c SET relfrozenxid = v.xid, relminmxid = v.mxid"
                   " FROM (VALUES %s) v(relation, xid, mxid) WHERE c.oid = v.relation;\n",
                   rows->data);
    buf_free(rows);
}

const Shortcut shortcut_frozen = {.state_size = sizeof(Buf), .rewrite = put_off, .flush = flush};
