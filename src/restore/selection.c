#include "restore/selection.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "plan/kind.h"
#include "plan/render.h"

static bool is_data(const ArchiveEntry *entry)
{
    Lane lane = kind_of(entry)->lane;

    return entry->has_data || lane == LANE_LARGE_OBJECT || text_is(entry->desc, "SEQUENCE SET") ||
           (lane == LANE_REMARK && text_starts_with(entry->tag, "LARGE OBJECT"));
}

/* For the options that are simple enough to need no pg_restore. */
static bool is_wanted(const Selection *selection, const ArchiveEntry *entry, unsigned section)
{
    const Kind *kind = kind_of(entry);
    bool is_remark = kind->lane == LANE_REMARK;

    if (kind->lane == LANE_DATABASE)
        return selection->create;
    if ((selection->no_privileges && kind_pass(entry) == PASS_PRIVILEGES) ||
        (selection->no_comments && text_is(entry->desc, "COMMENT")) ||
        (selection->sections != 0 && !(selection->sections & 1U << section)) ||
        (is_remark && text_starts_with(entry->tag, "DATABASE ") && !selection->create))
        return false;
    if (kind_is_statistics(entry))
        return !selection->schema_only && !selection->data_only;
    return is_data(entry) ? !selection->schema_only : !selection->data_only;
}

static void leave_out(ArchiveEntry *entry)
{
    if (text_is(entry->desc, "BLOB METADATA"))
        entry->copy = entry->defn;
    entry->defn = "";
    entry->drop = entry->tablespace = entry->tableam = NULL;
    entry->has_data = false;
}

static void apply_options(const Selection *selection, Archive *archive)
{
    unsigned section = SECTION_PRE_DATA;

    vec_each (entry, &archive->entries) {
        /* A comment or a grant belongs to the section of what precedes it. */
        if (entry->section != SECTION_NONE)
            section = entry->section;
        if (!is_wanted(selection, entry, section))
            leave_out(entry);
    }
}

/*
 * pg_restore with several jobs follows a list only through the pre-data entries, and then their
 * dependencies, which the archive's own order satisfies.  Leaves the entries that keep their order.
 */
static void keep_pre_data(const Archive *archive, IndexVec *wanted)
{
    size_t kept = 0;
    bool past = false;

    for (size_t i = 0; i < wanted->count; i++) {
        const ArchiveEntry *entry = &archive->entries.items[wanted->items[i]];

        if (kind_pass(entry) != PASS_MAIN)
            continue;
        past |= entry->section == SECTION_DATA || entry->section == SECTION_POST_DATA;
        if (entry->section == SECTION_PRE_DATA || !past)
            wanted->items[kept++] = wanted->items[i];
    }
    wanted->count = kept;
}

/* In another order, what is left out goes first, where it holds nothing back. */
static bool apply_listing(const Selection *selection, Archive *archive)
{
    bool *unplaced = mem_alloc(archive->entries.count, sizeof(bool));
    IndexVec wanted = {0};
    IndexVec order = {0};
    bool reordered = false;

    vec_each (id, selection->listed) {
        uint32_t position = archive_find(archive, *id);

        if (position != ARCHIVE_NO_ENTRY && !unplaced[position]) {
            unplaced[position] = true;
            vec_push(&wanted, position);
        }
    }
    for (uint32_t position = 0; position < archive->entries.count; position++) {
        if (!unplaced[position]) {
            leave_out(&archive->entries.items[position]);
            vec_push(&order, position);
        }
    }
    if (selection->several_jobs)
        keep_pre_data(archive, &wanted);
    vec_each (position, &wanted) {
        reordered |= position > wanted.items && position[0] < position[-1];
        unplaced[*position] = false;
        vec_push(&order, *position);
    }
    for (uint32_t position = 0; position < archive->entries.count; position++)
        if (unplaced[position])
            vec_push(&order, position);
    if (reordered)
        archive_reorder(archive, &order);
    free(unplaced);
    free(wanted.items);
    free(order.items);
    return reordered;
}

bool selection_apply(const Selection *selection, Archive *archive)
{
    vec_each (entry, &archive->entries) {
        if (selection->no_owner)
            entry->owner = NULL;
        if (selection->no_tablespaces)
            entry->tablespace = NULL;
        if (selection->no_access_methods)
            entry->tableam = NULL;
    }
    if (selection->listed != NULL)
        return apply_listing(selection, archive);
    apply_options(selection, archive);
    return false;
}

bool selection_has_schema(const Archive *archive)
{
    vec_each (entry, &archive->entries)
        if (entry->defn[0] != '\0' && !is_data(entry) && !kind_is_statistics(entry))
            return true;
    return false;
}

/* IF EXISTS goes after ALTER TABLE, and after the words that say what is dropped. */
static void render_if_exists(const Archive *archive, const ArchiveEntry *entry, Buf *out)
{
    bool is_constraint = strstr(entry->desc, "CONSTRAINT") != NULL;
    char *dropping = mem_format("DROP %s", is_constraint ? "CONSTRAINT" : entry->desc);
    const char *const places[] = {"ALTER TABLE", dropping};
    const char *copied = entry->drop;
    Script script = {0};

    if (script_parse(&script, entry->drop, archive->standard_strings) &&
        script.statements.count > 0) {
        Cursor cursor = script.statements.items[0].tokens;

        for (size_t i = 0; i < lengthof(places); i++) {
            if (i == 0 ? !sql_take(&cursor, places[i], NULL)
                       : text_is(entry->desc, "DEFAULT") || !sql_seek(&cursor, places[i], NULL))
                continue;

            const char *after = cursor.at[-1].text.start + cursor.at[-1].text.length;
            buf_add(out, copied, (size_t)(after - copied));
            buf_add_text(out, " IF EXISTS");
            copied = after;
        }
    }
    buf_add_text(out, copied);
    script_free(&script);
    free(dropping);
}

void selection_list_drops(const Selection *selection, const Archive *archive,
                          const ArchiveEntry *entry, Args *out)
{
    const Kind *kind = kind_of(entry);
    IndexVec oids = {0};
    Buf sql = {0};

    if (text_is_empty(entry->drop) || (selection->create && kind->lane != LANE_DATABASE))
        return;
    if (kind->lane == LANE_LARGE_OBJECT) {
        render_large_objects(entry, &oids);
        vec_each (oid, &oids) {
            buf_truncate(&sql, 0);
            buf_format(&sql, "SELECT pg_catalog.lo_unlink('%" PRIu32 "')", *oid);
            if (selection->if_exists)
                buf_format(&sql,
                           " FROM pg_catalog.pg_largeobject_metadata WHERE oid = '%" PRIu32 "'",
                           *oid);
            args_add(out, sql.data);
        }
    } else if (selection->if_exists && kind->desc != NULL) {
        render_if_exists(archive, entry, &sql);
        args_add(out, sql.data);
    } else {
        args_add(out, entry->drop);
    }
    free(oids.items);
    buf_free(&sql);
}
