#include "shortcut/rewrite.h"

#include <inttypes.h>

#include "base/quote.h"

void rewrite_replace(Rewrite *rewrite, Statement *statement, const char *text)
{
    statement->text = span_of(arena_strdup(&rewrite->scratch, text));
    rewrite->changed = true;
}

void rewrite_drop(Rewrite *rewrite, Statement *statement)
{
    statement->text.length = 0;
    statement->tokens.at = statement->tokens.end;
    rewrite->changed = true;
}

bool rewrite_is_table(const Rewrite *rewrite)
{
    const Kind *kind = rewrite->step->kind;

    return kind->lane == LANE_RELATION && (kind->flags & KIND_EVALUATES);
}

void rewrite_add_relation(Rewrite *rewrite, Span regclass_literal, Buf *out)
{
    Buf own_name = {0};
    uint64_t oid;

    buf_add_char(&own_name, '\'');
    quote_qualified(&own_name, rewrite->entry->schema, rewrite->entry->tag);
    buf_add_char(&own_name, '\'');
    if (sql_quoted_uint(regclass_literal, UINT32_MAX, &oid))
        buf_format(out, "'%" PRIu64 "'::oid", oid);
    else if (rewrite->entry->oid != 0 && span_is(regclass_literal, own_name.data))
        buf_format(out, "'%" PRIu32 "'::oid", rewrite->entry->oid);
    else
        buf_format(out, "%.*s::regclass::oid", SPAN_ARGS(regclass_literal));
    buf_free(&own_name);
}

const char *rewrite_tree_oids(Arena *arena, const Relation *top, bool only_parents)
{
    Buf list = {0};

    for (const Relation *member = top; member; member = relations_next_below(top, member)) {
        if (only_parents && member->first_child == NULL)
            continue;
        buf_separate(&list, ",");
        buf_format(&list, "%" PRIu32, member->entry->oid);
    }

    const char *text = arena_format(arena, "'{%s}'::oid[]", buf_text(&list));
    buf_free(&list);
    return text;
}

void rewrite_invalidate(const char *oid_array, Buf *out)
{
    buf_format(out, "UPDATE pg_catalog.pg_class SET relkind = relkind WHERE oid = ANY (%s);\n",
               oid_array);
}
