#include "patch/drift.h"

#include <stdlib.h>
#include <string.h>

#include "base/lexer.h"
#include "base/sql.h"
#include "plan/kind.h"

/* An entry's definition, split into what must stay the same and the file numbers. */
typedef struct Outline {
    Script script;
    Buf fixed;
    Renumberings files; /* with the number in "real" */
} Outline;

bool drift_is_refreshed(const ArchiveEntry *entry)
{
    const Kind *kind = kind_of(entry);

    if (kind->lane == LANE_REMARK)
        return text_starts_with(entry->tag, "LARGE OBJECT") ||
               text_starts_with(entry->tag, "DATABASE ");
    return kind->lane == LANE_LARGE_OBJECT || text_is(entry->desc, "SEQUENCE SET") ||
           kind_is_statistics(entry) || kind_is_catalog_data(entry);
}

/* A file number belongs to the OID that was last chosen for the same sort of relation. */
static bool take_file_number(Outline *outline, Cursor cursor, uint32_t oids[3])
{
    static const char *const sorts[] = {"heap", "index", "toast"};
    Span call[2];
    uint64_t value;
    bool taken = false;

    if (!sql_take(&cursor, "SELECT pg_catalog.%i(%s::pg_catalog.oid) %e", call) ||
        !sql_quoted_uint(call[1], UINT32_MAX, &value))
        return false;
    for (size_t i = 0; i < lengthof(sorts); i++) {
        char *prefix = mem_format("binary_upgrade_set_next_%s_", sorts[i]);
        size_t length = strlen(prefix);

        if (call[0].length > length && text_starts_with(call[0].start, prefix)) {
            Span what = {call[0].start + length, call[0].length - length};

            if (span_is(what, "pg_class_oid"))
                oids[i] = (uint32_t)value;
            taken = span_is(what, "relfilenode");
            if (taken)
                vec_push(&outline->files,
                         ((Renumbering){.relation = oids[i], .real = (uint32_t)value}));
        }
        free(prefix);
    }
    return taken;
}

static bool make_outline(Outline *outline, const Archive *archive, const ArchiveEntry *entry)
{
    bool is_metadata = text_is(entry->desc, "pg_largeobject_metadata");
    uint32_t oids[3] = {is_metadata ? OBJECT_METADATA_OID : OBJECT_DATA_OID,
                        is_metadata ? OBJECT_METADATA_INDEX_OID : OBJECT_DATA_INDEX_OID, 0};

    buf_truncate(&outline->fixed, 0);
    outline->files.count = 0;
    if (!script_parse(&outline->script, entry->defn, archive->standard_strings))
        return false;
    vec_each (statement, &outline->script.statements) {
        Cursor cursor = statement->tokens;

        /* Operators lock users out with this just before the outage; it is run from the real dump.
         */
        if (take_file_number(outline, cursor, oids) ||
            sql_take(&cursor, "ALTER DATABASE %i CONNECTION LIMIT", NULL))
            continue;
        if (!sql_take(&cursor, "UPDATE pg_catalog.pg_class SET relfrozenxid = %s, relminmxid = %s",
                      NULL))
            sql_take(&cursor,
                     "UPDATE pg_catalog.pg_database SET datfrozenxid = %s, datminmxid = %s", NULL);
        buf_add_span(&outline->fixed, sql_rest(cursor));
        buf_add_char(&outline->fixed, '\0');
    }

    /* Their statements come in any order, and hold nothing that is not refreshed. */
    if (is_metadata || text_is(entry->desc, "pg_largeobject"))
        buf_truncate(&outline->fixed, 0);
    return true;
}

/* Adds the numbers that differ, unless the two have files for different relations. */
static bool pair_files(const Outline *staged, const Outline *real, Renumberings *renumberings)
{
    size_t before = renumberings->count;
    size_t paired = 0;

    vec_each (now, &real->files) {
        vec_each (then, &staged->files) {
            if (then->relation != now->relation)
                continue;
            paired++;
            if (then->real != now->real)
                vec_push(renumberings, ((Renumbering){now->relation, then->real, now->real}));
        }
    }
    if (paired == real->files.count && paired == staged->files.count)
        return true;
    renumberings->count = before;
    return false;
}

static uint8_t compare(Drift *drift, Outline outlines[2], const ArchiveEntry *then,
                       const ArchiveEntry *now)
{
    const Kind *kind = kind_of(now);
    bool same = text_is(then->tablespace, now->tablespace) &&
                text_is(then->tableam, now->tableam) && then->section == now->section &&
                (text_is(then->defn, now->defn) ||
                 (make_outline(&outlines[0], drift->staged, then) &&
                  make_outline(&outlines[1], drift->real, now) &&
                  span_equal(buf_span(&outlines[0].fixed), buf_span(&outlines[1].fixed)) &&
                  pair_files(&outlines[0], &outlines[1], &drift->renumberings)));

    /* An index only reports its table's owner, and the database gets its own from the real dump. */
    bool same_owner = text_is(then->owner, now->owner) || kind->owner == OWNER_NONE ||
                      kind->lane == LANE_DATABASE;

    return (same ? 0 : DRIFT_DEFINITION) | (same_owner ? 0 : DRIFT_OWNER);
}

/* The first slot for the entry's kind and name whose value is not "taken". */
static uint32_t *slot_for(Map *map, const ArchiveEntry *entry, Buf *key, bool (*taken)(uint32_t))
{
    uint32_t *slot;

    buf_truncate(key, 0);
    buf_format(key, "%s%c%s%c%s", entry->desc, 0, entry->schema ? entry->schema : "", 0,
               entry->tag);

    /* Their tags lack the types of the operands, or the access method. */
    if (text_starts_with(entry->desc, "OPERATOR") && entry->drop != NULL)
        buf_format(key, "%c%s", 0, entry->drop);
    while (taken(*(slot = map_slot(map, buf_span(key)))))
        buf_add_char(key, '\0');
    return slot;
}

#define MATCHED (MAP_NONE - 1)

static bool is_filled(uint32_t value)
{
    return value != MAP_NONE;
}

static bool is_matched(uint32_t value)
{
    return value == MATCHED;
}

static void note_change(Drift *drift, const ArchiveEntry *entry, const char *what)
{
    if (drift->changed++ > 0)
        return;
    archive_describe(entry, &drift->first);
    buf_format(&drift->first, " %s since the stage was made", what);
}

static uint32_t *no_partners(const Archive *archive)
{
    uint32_t *partners = mem_alloc(archive->entries.count, sizeof(*partners));

    for (size_t i = 0; i < archive->entries.count; i++)
        partners[i] = ARCHIVE_NO_ENTRY;
    return partners;
}

void drift_find(Drift *drift, const Archive *staged, const Archive *real)
{
    Outline outlines[2] = {0};
    Map by_name = {0};
    Buf key = {0};

    *drift = (Drift){.staged = staged,
                     .real = real,
                     .real_of = no_partners(staged),
                     .staged_of = no_partners(real),
                     .changes = mem_alloc(real->entries.count, sizeof(uint8_t))};
    vec_each (entry, &staged->entries)
        if (!drift_is_refreshed(entry))
            *slot_for(&by_name, entry, &key, is_filled) = archive_position(staged, entry);
    vec_each (entry, &real->entries) {
        if (drift_is_refreshed(entry))
            continue;

        uint32_t position = archive_position(real, entry);
        uint32_t *slot = slot_for(&by_name, entry, &key, is_matched);
        if (*slot == MAP_NONE) {
            note_change(drift, entry, "has been added");
            continue;
        }
        drift->staged_of[position] = *slot;
        drift->real_of[*slot] = position;
        drift->changes[position] = compare(drift, outlines, &staged->entries.items[*slot], entry);
        if (drift->changes[position] != 0)
            note_change(drift, entry, "has changed");
        *slot = MATCHED;
    }
    vec_each (entry, &staged->entries)
        if (drift->real_of[archive_position(staged, entry)] == ARCHIVE_NO_ENTRY &&
            !drift_is_refreshed(entry))
            note_change(drift, entry, "has been dropped");

    for (size_t i = 0; i < lengthof(outlines); i++) {
        script_free(&outlines[i].script);
        buf_free(&outlines[i].fixed);
        free(outlines[i].files.items);
    }
    map_free(&by_name);
    buf_free(&key);
}

void drift_free(Drift *drift)
{
    free(drift->real_of);
    free(drift->staged_of);
    free(drift->changes);
    free(drift->renumberings.items);
    buf_free(&drift->first);
}
