#include "shortcut/statistics_rows.h"

#include "base/copy_text.h"
#include "base/quote.h"

/* The first row gives the columns their types, so that no value passes through a cast. */
void statistics_rows_as_values(Span rows, size_t skipped_fields, const char *const *types,
                               size_t columns, Buf *out)
{
    Buf value = {0};
    Span line;
    Span field;

    buf_add_text(out, "(VALUES ");
    for (bool first = true; span_split(&rows, '\n', &line) && line.length > 0; first = false) {
        buf_add_text(out, first ? "(" : ",\n(");
        for (size_t i = 0; i < skipped_fields; i++)
            span_split(&line, '\t', &field);
        for (size_t i = 0; i < columns && span_split(&line, '\t', &field); i++) {
            buf_add_text(out, i > 0 ? "," : "");
            buf_truncate(&value, 0);
            copy_text_decode(&value, field);
            if (copy_text_is_null(field))
                buf_add_text(out, "NULL");
            else
                quote_literal(out, buf_span(&value));
            if (first)
                buf_format(out, "::%s", types[i]);
        }
        buf_add_char(out, ')');
    }
    buf_add_text(out, ") v");
    buf_free(&value);
}
