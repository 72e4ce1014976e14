#include "restore/selection.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "plan/kind.h"
#include "plan/render.h"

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

    bool is_data = entry->has_data || kind->lane == LANE_LARGE_OBJECT ||
                   text_is(entry->desc, "SEQUENCE SET") ||
                   (is_remark && text_starts_with(entry->tag, "LARGE OBJECT"));
    return is_data ? !selection->schema_only : !selection->data_only;
}

void selection_apply(const Selection *selection, Archive *archive)
{
    unsigned section = SECTION_PRE_DATA;

    vec_each (entry, &archive->entries) {
        /* A comment or a grant belongs to the section of what precedes it. */
        if (entry->section != SECTION_NONE)
            section = entry->section;
        if (!is_wanted(selection, entry, section)) {
            entry->defn = "";
            entry->drop = NULL;
            entry->has_data = false;
        }
        if (selection->no_owner)
            entry->owner = NULL;
        if (selection->no_tablespaces)
            entry->tablespace = NULL;
    }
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
