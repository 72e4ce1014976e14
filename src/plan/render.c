#include "plan/render.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/quote.h"

#define MARK_PREFIX "pg_hoist "

#define LIGHTEST_MARKED 60

/* Marking every entry would slow the restore, so light ones count with the one before them. */
bool render_is_marked(const Step *step)
{
    return step->kind->lane != LANE_LARGE_OBJECT &&
           (step->serial || (step->kind->flags & KIND_EVALUATES) ||
            step->weight >= LIGHTEST_MARKED);
}

void render_mark(uint32_t step, Buf *out)
{
    buf_format(out,
               "SELECT pg_catalog.set_config('application_name', '" MARK_PREFIX "%" PRIu32
               "', true) AS " RENDER_MARK_COLUMN
               ", pg_catalog.date_part('epoch', pg_catalog.clock_timestamp())",
               step);
}

const Step *render_find_mark(const Plan *plan, const char *mark)
{
    uint64_t step;

    if (!text_starts_with(mark, MARK_PREFIX) ||
        !span_to_uint(span_of(mark + strlen(MARK_PREFIX)), UINT32_MAX, &step) ||
        step >= plan->graph.steps.count || plan->graph.steps.items[step].entry == NULL)
        return NULL;
    return &plan->graph.steps.items[step];
}

static void render_setting(const char *name, const char *value, Buf *out)
{
    buf_format(out, "SET %s = ", name);
    if (text_is_empty(value))
        buf_add_text(out, value ? "''" : "DEFAULT");
    else
        quote_identifier(out, value);
    buf_add_text(out, ";\n");
}

void render_settings(const Step *step, const Step *previous, Buf *out)
{
    if (previous == NULL || !text_is(step->tablespace, previous->tablespace))
        render_setting("default_tablespace", step->tablespace, out);
    if (previous == NULL || !text_is(step->tableam, previous->tableam))
        render_setting("default_table_access_method", step->tableam, out);
}

bool render_large_objects(const ArchiveEntry *entry, IndexVec *oids)
{
    Span rest = span_of(text_is(entry->desc, "BLOB") ? entry->tag : archive_object_list(entry));
    Span line;
    uint64_t oid;

    while (span_split(&rest, '\n', &line)) {
        if (line.length == 0)
            continue;
        if (!span_to_uint(line, UINT32_MAX, &oid) || oid == 0)
            return false;
        vec_push(oids, (uint32_t)oid);
    }
    return true;
}

bool render_for_large_object(const Script *script, uint32_t oid, Buf *out)
{
    size_t start = out->length;
    Span first = {0};
    Span number;

    vec_each (statement, &script->statements) {
        Cursor cursor = statement->tokens;

        if (sql_seek(&cursor, "LARGE OBJECT %n", &number)) {
            if (first.start == NULL)
                first = number;
            if (!span_equal(first, number)) {
                buf_truncate(out, start);
                return false;
            }
            buf_add(out, statement->text.start, (size_t)(number.start - statement->text.start));
            buf_format(out, "%" PRIu32 " ", oid);
            buf_add_span(out, sql_rest(cursor));
        } else {
            buf_add_span(out, statement->text);
        }
        buf_add_text(out, ";\n");
    }
    if (first.start == NULL)
        buf_truncate(out, start);
    return first.start != NULL;
}

/* Such an ACL holds the commands for the first object of the group that it depends on. */
static bool render_group_privileges(const Archive *archive, const ArchiveEntry *entry, Buf *out)
{
    const ArchiveEntry *group = plan_subject(archive, entry);
    IndexVec oids = {0};
    Script script = {0};
    bool ok = group != NULL && render_large_objects(group, &oids) &&
              script_parse(&script, entry->defn, archive->standard_strings);

    vec_each (oid, &oids)
        ok = ok && render_for_large_object(&script, *oid, out);
    script_free(&script);
    free(oids.items);
    return ok;
}

/* What cannot be expanded is sent as it stands, for the server to refuse. */
void render_definition(const Archive *archive, const ArchiveEntry *entry, Buf *out)
{
    IndexVec oids = {0};

    if (text_is(entry->desc, "BLOB METADATA") && render_large_objects(entry, &oids)) {
        vec_each (oid, &oids)
            buf_format(out, "SELECT pg_catalog.lo_create('%" PRIu32 "');\n", *oid);
    } else if (!text_is(entry->desc, "ACL") || !text_starts_with(entry->tag, "LARGE OBJECTS ") ||
               !render_group_privileges(archive, entry, out)) {
        buf_add_text(out, entry->defn);
        buf_add_text(out, "\n");
    }
    free(oids.items);
}

static void render_owner_to(const ArchiveEntry *entry, Buf *out)
{
    buf_add_text(out, " OWNER TO ");
    quote_identifier(out, entry->owner);
    buf_add_text(out, ";\n");
}

void render_owner(const ArchiveEntry *entry, Buf *out)
{
    IndexVec oids = {0};
    Span object;

    if (text_is_empty(entry->owner) || text_is_empty(entry->drop))
        return;
    switch (kind_of(entry)->owner) {
    case OWNER_NONE:
        break;
    case OWNER_BY_NAME:
        buf_format(out, "ALTER %s ", entry->desc);
        quote_qualified(out, entry->schema, entry->tag);
        render_owner_to(entry, out);
        break;
    case OWNER_FROM_DROP:
        if (!text_starts_with(entry->drop, "DROP "))
            break;
        object = span_of(entry->drop + strlen("DROP "));
        while (object.length > 0 && strchr(";\n", object.start[object.length - 1]) != NULL)
            object.length--;
        buf_format(out, "ALTER %.*s", SPAN_ARGS(object));
        render_owner_to(entry, out);
        break;
    case OWNER_LARGE_OBJECTS:
        render_large_objects(entry, &oids);
        vec_each (oid, &oids) {
            buf_format(out, "ALTER LARGE OBJECT %" PRIu32, *oid);
            render_owner_to(entry, out);
        }
        free(oids.items);
        break;
    }
}

void render_access_method(const ArchiveEntry *entry, Buf *out)
{
    if (entry->relkind != 'p' || entry->tableam == NULL)
        return;
    buf_add_text(out, "ALTER TABLE ");
    quote_qualified(out, entry->schema, entry->tag);
    buf_add_text(out, " SET ACCESS METHOD ");
    quote_identifier(out, entry->tableam);
    buf_add_text(out, ";\n");
}
