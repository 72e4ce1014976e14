/* A batch's sequence values are set by one SELECT at its end.  Nothing in a restore reads them. */
#include "shortcut/rewrite.h"

static void put_off(void *state, Rewrite *rewrite)
{
    Buf *rows = state;
    Span name;
    Span value[2];

    if (!text_is(rewrite->entry->desc, "SEQUENCE SET"))
        return;
    vec_each (statement, &rewrite->script.statements) {
        Cursor cursor = statement->tokens;

        if (!sql_take(&cursor, "SELECT pg_catalog.setval(%s,", &name))
            continue;

        const char *sign = sql_take(&cursor, "-", NULL) ? "-" : "";
        if (!sql_take(&cursor, "%n, %i) %e", value))
            continue;
        buf_separate(rows, ",");
        buf_format(rows, "(%.*s::regclass,'%s%.*s'::int8,%.*s)", SPAN_ARGS(name), sign,
                   SPAN_ARGS(value[0]), SPAN_ARGS(value[1]));
        rewrite_drop(rewrite, statement);
    }
}

static void flush(void *state, Buf *out)
{
    Buf *rows = state;

    if (rows->length > 0)
        buf_format(out,
                   "SELECT pg_catalog.count(pg_catalog.setval(sequence, value, called))"
                   " FROM (VALUES %s) v(sequence, value, called);\n",
                   rows->data);
    buf_free(rows);
}

const Shortcut shortcut_sequence = {.state_size = sizeof(Buf), .rewrite = put_off, .flush = flush};
