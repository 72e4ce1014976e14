#include "restore/compose.h"

#include <stdlib.h>
#include <string.h>

#include "base/quote.h"
#include "plan/render.h"

/*
 * A table that is truncated first gets its rows frozen as they are loaded, which spares the first
 * reader from writing and logging every page again.  Under wal_level=minimal it also skips the WAL.
 * Below these weights a table would only pay for new files.
 */
#define LIGHTEST_FROZEN 2500
#define LIGHTEST_UNLOGGED 40

/* The table whose data the entry holds, and the one that its COPY names. */
static void find_tables(Composer *composer, const ArchiveEntry *entry, Relation **own,
                        Relation **target)
{
    Relations *relations = &composer->plan->relations;
    const ArchiveEntry *table = plan_subject(composer->plan->archive, entry);
    Script script = {0};
    Span name;

    *own = table ? relations_of_entry(relations, table) : NULL;
    *target = NULL;
    script_parse(&script, entry->copy, composer->plan->archive->standard_strings);
    Cursor *cursor = script.statements.count == 1 ? &script.statements.items[0].tokens : NULL;
    if (cursor != NULL && sql_take(cursor, "COPY %q", &name) &&
        sql_seek(cursor, "FROM stdin %e", NULL))
        *target = relations_named(relations, name);
    script_free(&script);
}

void composer_init(Composer *composer, Plan *plan, Feeds *feeds, ComposerOptions options)
{
    Relations *relations = &plan->relations;
    bool *routed = mem_alloc(relations->all.count, sizeof(bool));
    Relation *own;
    Relation *target;

    *composer =
        (Composer){.plan = plan,
                   .feeds = feeds,
                   .options = options,
                   .failed = mem_alloc(relations->all.count, sizeof(bool)),
                   .lightest_emptied = options.minimal_wal ? LIGHTEST_UNLOGGED : LIGHTEST_FROZEN,
                   .may_empty = mem_alloc(relations->all.count, sizeof(bool))};
    vec_each (entry, &plan->archive->entries) {
        if (entry->has_data && entry->copy != NULL) {
            find_tables(composer, entry, &own, &target);
            if (target != NULL && target != own)
                routed[relations_index(relations, target)] = true;
        }
    }

    /* Rows that are loaded through a root may land in any partition below it. */
    vec_each (relation, &relations->all) {
        bool *flag = &composer->may_empty[relations_index(relations, relation)];

        *flag = options.may_ask && text_is(relation->entry->desc, "TABLE") &&
                relation->entry->defn[0] != '\0';
        for (const Relation *above = relation; above != NULL; above = above->parent)
            *flag &= !routed[relations_index(relations, above)];
    }
    free(routed);
}

void composer_free(Composer *composer)
{
    free(composer->failed);
    free(composer->may_empty);
    args_free(&composer->parts);
}

void composer_note_failure(Composer *composer, const ArchiveEntry *entry)
{
    const Relation *relation = relations_of_entry(&composer->plan->relations, entry);

    if (composer->trying_method)
        composer->has_method = false;
    if (relation != NULL)
        composer->failed[relations_index(&composer->plan->relations, relation)] = true;
}

static bool has_failed_table(const Composer *composer, const ArchiveEntry *entry)
{
    const Relations *relations = &composer->plan->relations;
    const ArchiveEntry *table = plan_subject(composer->plan->archive, entry);
    const Relation *own = table ? relations_of_entry(relations, table) : NULL;

    return own != NULL && text_is(table->desc, "TABLE") &&
           composer->failed[relations_index(relations, own)];
}

static bool is_emptied(Composer *composer, const ArchiveEntry *entry)
{
    const Extent *extent =
        &composer->feeds->blocks->extents[archive_position(composer->plan->archive, entry)];
    Relation *own;
    Relation *target;

    if (!text_is(strrchr(entry->copy, ';'), ";\n"))
        return false;
    if (extent->complete && plan_data_weight(composer->plan->archive, extent->end - extent->start) <
                                composer->lightest_emptied)
        return false;
    find_tables(composer, entry, &own, &target);
    return own != NULL && own == target && !has_failed_table(composer, entry) &&
           composer->may_empty[relations_index(&composer->plan->relations, own)];
}

static void switch_triggers(const Composer *composer, const ArchiveEntry *entry, const char *verb,
                            Buf *sql)
{
    if (!composer->options.disable_triggers)
        return;
    buf_add_text(sql, "ALTER TABLE ");
    quote_qualified(sql, entry->schema, entry->tag);
    buf_format(sql, " %s TRIGGER ALL;\n", verb);
}

/* Returns the buffer in which the batch's SQL goes on. */
static Buf *add_copy(Composer *composer, const ArchiveEntry *entry, Freezes *freezes, Buf *sql)
{
    switch_triggers(composer, entry, "DISABLE", sql);
    if (is_emptied(composer, entry))
        sql = freezes_add(freezes, entry, sql);
    else
        buf_add_text(sql, entry->copy);
    switch_triggers(composer, entry, "ENABLE", sql);
    return sql;
}

static void add_mark(const Composer *composer, uint32_t step, Buf *sql)
{
    if (!composer->options.marks)
        return;
    render_mark(step, sql);
    buf_add_text(sql, ";\n");
}

void composer_fill_batch(Composer *composer, Job *job, const uint32_t *steps, size_t count)
{
    const Plan *plan = composer->plan;
    const Step *previous = NULL;
    Buf *sql = &job->sql;
    Freezes freezes = {0};
    IndexVec loads = {0};
    unsigned flags = 0;
    bool objects = false;

    composer->part_sql = NULL;
    buf_add_text(sql, "BEGIN;\n");
    for (size_t i = 0; i < count; i++) {
        const Step *step = &plan->graph.steps.items[steps[i]];
        const ArchiveEntry *entry = step->entry;

        if (entry == NULL || (entry->has_data ? composer->options.skip_failed_tables &&
                                                    has_failed_table(composer, entry)
                                              : entry->defn[0] == '\0'))
            continue;
        if (render_is_marked(step) || entry->has_data)
            add_mark(composer, steps[i], sql);
        if (entry->has_data) {
            vec_push(&loads, archive_position(composer->plan->archive, entry));
            flags = (step->alone ? FEED_ONCE : 0U) | (step->runs_code ? FEED_MAY_SKIP : 0U);
            objects = blocks_holds_objects(entry);
            if (!objects)
                sql = add_copy(composer, entry, &freezes, sql);
        } else {
            render_settings(step, previous, sql);
            render_definition(plan->archive, entry, sql);
            render_owner(entry, sql);
            render_access_method(entry, sql);
            previous = step;
        }
    }

    /* Large objects are filled by further queries, which end with the commit. */
    if (!objects) {
        add_mark(composer, STEP_NONE, sql);
        buf_add_text(sql, ";COMMIT");
    }
    if (loads.count > 0)
        feed_attach(composer->feeds, job, &loads, freezes, flags);
    free(loads.items);
}

/* A group of large objects is a command for each, so one that exists spoils no other. */
static void add_parts(Args *parts, const Plan *plan, const ArchiveEntry *entry, Buf *sql)
{
    Script script = {0};

    if (text_is(entry->desc, "BLOB METADATA") || text_starts_with(entry->tag, "LARGE OBJECTS ")) {
        script_parse(&script, buf_text(sql), plan->archive->standard_strings);
        vec_each (statement, &script.statements)
            if (!sql_take(&statement->tokens, "SELECT", NULL) &&
                !sql_take(&statement->tokens, "ALTER", NULL))
                script.statements.count = 0;
    }
    vec_each (statement, &script.statements)
        args_format(parts, "%.*s", SPAN_ARGS(statement->text));
    if (script.statements.count == 0 && sql->length > 0)
        args_add(parts, sql->data);
    script_free(&script);
    buf_free(sql);
}

bool composer_fill_part(Composer *composer, Job *job, uint32_t index, size_t part)
{
    const Plan *plan = composer->plan;
    const Step *step = &plan->graph.steps.items[index];
    const ArchiveEntry *entry = step->entry;
    Args *parts = &composer->parts;
    Buf sql = {0};

    if (entry == NULL || entry->has_data || entry->defn[0] == '\0') {
        composer_fill_batch(composer, job, &index, 1);
        return true;
    }
    if (part == 0) {
        args_free(parts);
        composer->has_method = entry->tableam != NULL && entry->relkind != 'p';
        if (composer->has_method)
            render_settings(step, NULL, &sql);
        add_parts(parts, plan, entry, &sql);
        render_definition(plan->archive, entry, &sql);
        add_parts(parts, plan, entry, &sql);
        render_owner(entry, &sql);
        add_parts(parts, plan, entry, &sql);
        render_access_method(entry, &sql);
        add_parts(parts, plan, entry, &sql);
    }

    /* An access method that is missing has been reported above, and gives way to the default. */
    composer->trying_method = composer->has_method && part == 0;
    render_settings(&(Step){.tablespace = step->tablespace,
                            .tableam = composer->has_method ? step->tableam : NULL},
                    NULL, &job->sql);
    composer->part_sql = parts->items[part];
    buf_add_text(&job->sql, composer->part_sql);
    job->survives_errors = true;
    return part + 1 == parts->count;
}
