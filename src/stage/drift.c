#include "stage/drift.h"

#include <stdlib.h>
#include <string.h>

#include "base/sql.h"
#include "plan/opaque.h"
#include "plan/plan.h"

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

static bool pair_files(const Outline *staged, const Outline *real, Renumberings *renumberings)
{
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
    return paired == real->files.count && paired == staged->files.count;
}

typedef struct Comparison {
    const Archive *staged;
    const Archive *real;
    Outline outlines[2];
    Renumberings *renumberings;
} Comparison;

static bool is_same(Comparison *comparison, const ArchiveEntry *then, const ArchiveEntry *now)
{
    Outline *staged = &comparison->outlines[0];
    Outline *real = &comparison->outlines[1];

    if (!text_is(then->owner, now->owner) || !text_is(then->tablespace, now->tablespace) ||
        !text_is(then->tableam, now->tableam) || then->section != now->section)
        return false;
    return text_is(then->defn, now->defn) ||
           (make_outline(staged, comparison->staged, then) &&
            make_outline(real, comparison->real, now) &&
            span_equal(buf_span(&staged->fixed), buf_span(&real->fixed)) &&
            pair_files(staged, real, comparison->renumberings));
}

/* The first slot for the entry's kind and name whose value is not "taken". */
static uint32_t *slot_for(Map *map, const ArchiveEntry *entry, Buf *key, bool (*taken)(uint32_t))
{
    uint32_t *slot;

    buf_truncate(key, 0);
    buf_format(key, "%s%c%s%c%s", entry->desc, 0, entry->schema ? entry->schema : "", 0,
               entry->tag);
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

static bool blame(const ArchiveEntry *entry, const char *what, Buf *reason)
{
    archive_describe(entry, reason);
    buf_format(reason, " %s since the stage was made", what);
    return false;
}

bool drift_is_harmless(const Archive *staged, const Archive *real, Renumberings *renumberings,
                       Buf *reason)
{
    Comparison comparison = {.staged = staged, .real = real, .renumberings = renumberings};
    bool *matched = mem_alloc(staged->entries.count, sizeof(bool));
    Map by_name = {0};
    Buf key = {0};
    bool ok = text_is(staged->encoding, real->encoding) &&
              staged->standard_strings == real->standard_strings;

    if (!ok)
        buf_add_text(reason, "it was staged with another encoding or string syntax");
    vec_each (entry, &staged->entries)
        if (!drift_is_refreshed(entry))
            *slot_for(&by_name, entry, &key, is_filled) = (uint32_t)(entry - staged->entries.items);
    vec_each (entry, &real->entries) {
        if (!ok || drift_is_refreshed(entry))
            continue;

        uint32_t *slot = slot_for(&by_name, entry, &key, is_matched);
        if (*slot == MAP_NONE) {
            ok = blame(entry, "has been added", reason);
            continue;
        }
        ok = is_same(&comparison, &staged->entries.items[*slot], entry) ||
             blame(entry, "has changed", reason);
        matched[*slot] = true;
        *slot = MATCHED;
    }
    for (size_t i = 0; ok && i < staged->entries.count; i++)
        if (!matched[i] && !drift_is_refreshed(&staged->entries.items[i]))
            ok = blame(&staged->entries.items[i], "has been dropped", reason);

    for (size_t i = 0; i < lengthof(comparison.outlines); i++) {
        script_free(&comparison.outlines[i].script);
        buf_free(&comparison.outlines[i].fixed);
        free(comparison.outlines[i].files.items);
    }
    free(matched);
    map_free(&by_name);
    buf_free(&key);
    return ok;
}

/*
 * Importing statistics runs the checks of a column's domain, and folds the expressions of an index
 * or of extended statistics.  In an adopted database that comes after the late constraints, and no
 * table has a file yet.
 */
static bool statistics_run_code(const Archive *archive, Major major)
{
    Relations relations;
    bool found = false;

    if (archive_first(archive, "DOMAIN") == NULL && archive_first(archive, "FUNCTION") == NULL)
        return false;
    relations_build(&relations, archive);

    bool *opaque = opaque_find(&relations);
    vec_each (entry, &archive->entries) {
        if (text_is(entry->desc, "DOMAIN") || (kind_of(entry)->flags & KIND_MAKES_INDEX) ||
            (text_is(entry->desc, "STATISTICS") && major_has(major, FEATURE_EXTENDED_TRANSFER)))
            found |= opaque[entry - archive->entries.items];
        found |=
            entry->section == SECTION_POST_DATA && text_starts_with(entry->defn, "ALTER DOMAIN");
    }
    free(opaque);
    relations_free(&relations);
    return found;
}

const ArchiveEntry *drift_find_untransferred(const Archive *archive, const char *desc)
{
    vec_each (entry, &archive->entries)
        if (text_is(entry->schema, "binary_upgrade") && text_is(entry->desc, desc))
            return entry;
    return NULL;
}

/* These look at raw text, which is sound here: a false match only costs the ordinary path. */
const char *drift_obstacle(const Archive *archive, Major major)
{
    vec_each (entry, &archive->entries) {
        if (text_is(entry->desc, "SUBSCRIPTION"))
            return "it has a subscription, which lives in shared catalogs";
        if (text_is(entry->desc, "EVENT TRIGGER") && !major_has(major, FEATURE_LOGIN_TRIGGERS))
            return "it has an event trigger, which the refresh would fire";
        if (text_is(entry->desc, "EVENT TRIGGER") && strstr(entry->defn, "login") != NULL)
            return "it may have a login trigger, which is recorded in a shared catalog";
        if (text_is(entry->desc, "DEFAULT ACL") && strstr(entry->tag, "LARGE OBJECTS") != NULL)
            return "its default privileges would apply to the refreshed large objects";
        if (kind_of(entry)->desc == NULL)
            return "it has an object of a kind that pg_hoist does not know";
    }
    if (drift_find_untransferred(archive, "SEQUENCE") != NULL)
        return "it has a sequence in schema \"binary_upgrade\", whose staged value --swap would keep";
    if (major_has(major, FEATURE_STATISTICS_TRANSFER) && statistics_run_code(archive, major))
        return "importing its statistics would run a domain's late checks, or code that reads a table";
    return plan_refusal(archive);
}
