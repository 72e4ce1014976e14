#include "shortcut/table_text.h"

#include <stdlib.h>

static bool read_check(TableText *table, Cursor element)
{
    bool first = !token_is(element.at - 1, ",");
    CheckText check = {.whole = sql_rest(element),
                       .with_comma = sql_rest((Cursor){element.at - !first, element.end})};
    Span captures[2];

    if (!sql_take(&element, "CONSTRAINT %i CHECK %p", captures))
        return false;
    check.name = captures[0];
    table->has_options |= element.at < element.end;
    vec_push(&table->checks, check);
    return true;
}

/* pg_dump writes NOT NULL last but for a collation, and puts any IS NOT NULL in parentheses. */
static bool read_column(TableText *table, Cursor element)
{
    ColumnText column = {.whole = sql_rest(element)};

    if (token_is(element.at, "CONSTRAINT") || token_is(element.at, "NOT") ||
        !sql_take(&element, "%i", &column.name))
        return false;

    bool named = sql_seek(&element, "CONSTRAINT %i NOT NULL", &column.not_null_name);
    if (named || sql_seek(&element, "NOT NULL", NULL)) {
        if (token_is(element.at - 3, "IS"))
            return false;
        column.not_null = sql_rest((Cursor){element.at - (named ? 4 : 2), element.at});
        table->has_options |=
            !sql_take(&element, "%e", NULL) && !sql_take(&element, "COLLATE %q %e", NULL);
    }
    if (!named)
        column.not_null_name = (Span){0};
    vec_push(&table->columns, column);
    return true;
}

bool table_text_read(TableText *table, const Archive *archive, const ArchiveEntry *entry)
{
    size_t lists = 0;
    Cursor element;

    table->columns.count = table->checks.count = 0;
    table->has_options = false;
    script_parse(&table->script, entry->defn, archive->standard_strings);
    vec_each (statement, &table->script.statements) {
        Cursor cursor = statement->tokens;

        if (!sql_take(&cursor, "CREATE", NULL) || !sql_seek(&cursor, "TABLE %q (", NULL))
            continue;
        lists++;
        while (sql_next_element(&cursor, &element))
            if (!read_check(table, element) && !read_column(table, element))
                return false;
    }
    return lists == 1 && entry->oid != 0;
}

void table_text_free(TableText *table)
{
    script_free(&table->script);
    free(table->columns.items);
    free(table->checks.items);
}
