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

/* In another order, what is left out goes first, where it holds nothing back. */
static bool apply_listing(const IndexVec *ids, Archive *archive)
{
    bool *listed = mem_alloc(archive->entries.count, sizeof(bool));
    IndexVec wanted = {0};
    IndexVec order = {0};
    bool reordered = false;

    vec_each (id, ids) {
        uint32_t position = archive_find(archive, *id);

        if (position == ARCHIVE_NO_ENTRY || listed[position])
            continue;
        reordered |= wanted.count > 0 && position < wanted.items[wanted.count - 1];
        listed[position] = true;
        vec_push(&wanted, position);
    }
    for (uint32_t position = 0; position < archive->entries.count; position++) {
        if (!listed[position]) {
            leave_out(&archive->entries.items[position]);
            vec_push(&order, position);
        }
    }
    vec_each (position, &wanted)
        vec_push(&order, *position);
    if (reordered)
        archive_reorder(archive, &order);
    free(listed);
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
        return apply_listing(selection->listed, archive);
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
