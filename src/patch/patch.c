#include "patch/patch.h"

#include <stdlib.h>
#include <string.h>

#include "patch/rework.h"
#include "patch/trigger_order.h"
#include "patch/undo.h"
#include "plan/render.h"

/*
 * A patch runs on one connection and without shortcuts, so it is quicker than a full restore only
 * if it covers a small part of the database.  For a very small patch the choice does not matter.
 */
#define MOST_SHARE 3
#define LEAST_WEIGHT 40000

typedef struct Writer {
    Patch *patch;
    Rework rework;
    const Archive *staged;
    const Archive *real;
    Archive *out;
    Buf sql;
} Writer;

static bool refuse(const ArchiveEntry *entry, const char *clause, Buf *reason)
{
    archive_describe(entry, reason);
    buf_add_text(reason, clause);
    return false;
}

/* The entry gives the SQL its name in messages. */
static void emit(Writer *writer, const char *desc, const ArchiveEntry *about)
{
    if (writer->sql.length == 0)
        return;

    ArchiveEntry *own = archive_add_own(writer->out, desc, writer->sql.data);
    if (about != NULL) {
        own->tag = arena_strdup(&writer->out->strings, about->tag);
        own->schema = about->schema ? arena_strdup(&writer->out->strings, about->schema) : NULL;
    }
    buf_truncate(&writer->sql, 0);
}

static void count_entries(Writer *writer, uint64_t *cost, uint64_t *total)
{
    const Drift *drift = writer->rework.drift;

    vec_each (entry, &writer->staged->entries) {
        if (!rework_removes(&writer->rework, entry))
            continue;
        *cost += kind_of(entry)->weight / 2;
        writer->patch->entries +=
            drift->real_of[archive_position(writer->staged, entry)] == ARCHIVE_NO_ENTRY;
    }
    vec_each (entry, &writer->real->entries) {
        uint64_t weight = drift_is_refreshed(entry) ? 0 : kind_of(entry)->weight;
        bool worked = rework_replays(&writer->rework, entry) ||
                      drift->changes[archive_position(writer->real, entry)] != 0;

        *total += weight;
        *cost += worked ? weight : 0;
        writer->patch->entries += worked;
    }
}

static bool is_worthwhile(Writer *writer, Buf *reason)
{
    uint64_t cost = 0;
    uint64_t total = 0;

    count_entries(writer, &cost, &total);
    if (cost <= LEAST_WEIGHT || cost <= total / MOST_SHARE)
        return true;
    buf_format(reason, "applying the changes of %zu entries would take longer than restoring all",
               writer->patch->entries);
    return false;
}

/*
 * Stock restores default privileges last.  Left in place, they would give each new object grants
 * that the old cluster does not have.
 */
static void write_resets(Writer *writer)
{
    const ArchiveEntry *last_subject = NULL;
    bool public_changed = false;

    vec_each (entry, &writer->real->entries)
        public_changed |= undo_concerns_public(entry) && rework_replays(&writer->rework, entry);
    vec_each (entry, &writer->staged->entries) {
        if (!rework_removes(&writer->rework, entry))
            continue;

        const ArchiveEntry *subject = plan_subject(writer->staged, entry);
        public_changed |= undo_concerns_public(entry);
        if (kind_of(entry)->lane != LANE_REMARK || undo_concerns_public(entry) ||
            (subject != NULL && rework_removes(&writer->rework, subject) &&
             !undo_concerns_public(subject)))
            continue;
        if (!text_is(entry->desc, "ACL"))
            undo_remark(writer->staged, entry, &writer->sql);
        else if (subject != NULL && subject != last_subject)
            undo_privileges(writer->staged, last_subject = subject, &writer->sql);
        emit(writer, "STAGED CHANGE", entry);
    }
    if (public_changed)
        buf_add_text(&writer->sql, undo_public_schema);
    if (archive_first(writer->staged, "DEFAULT ACL") != NULL)
        buf_add_text(&writer->sql, undo_default_privileges);
    emit(writer, "STAGED CHANGE", NULL);
}

/* What has no DROP of its own goes with its table or its parent's index.  See rework.c. */
static void write_drops(Writer *writer)
{
    bool any = false;

    for (size_t i = writer->staged->entries.count; i-- > 0;) {
        const ArchiveEntry *entry = &writer->staged->entries.items[i];

        if (rework_removes(&writer->rework, entry) && !undo_concerns_public(entry) &&
            schema_map_parent_part(&writer->rework.staged, entry) == NULL)
            any |= undo_drop(writer->staged, entry, &writer->sql);
        emit(writer, "STAGED CHANGE", entry);
    }

    /* This runs alone, so the drops are committed and their files gone before any is made again. */
    buf_add_text(&writer->sql, any ? undo_stale_flags : "");
    emit(writer, "STAGED CATALOGS", NULL);
}

/* Whether the entry attaches a new partition, or an index of one, to a parent that stays. */
static bool joins_kept_parent(const Writer *writer, const ArchiveEntry *entry)
{
    const Relation *home = schema_map_home(&writer->rework.real, entry);

    return (kind_of(entry)->flags & KIND_WHOLE_TREE) && home != NULL && home->parent != NULL &&
           rework_replays(&writer->rework, home->entry) &&
           !rework_replays(&writer->rework, home->parent->entry);
}

/*
 * A parent that stays has its indexes, and ATTACH would try to create the partition's, for which no
 * OID is chosen.  So it waits until the partition has them.  The server then attaches them itself;
 * if it picks the wrong one of two that are equal, the INDEX ATTACH that follows fails.
 */
static bool find_attach_place(const Writer *writer, const ArchiveEntry **place, Buf *reason)
{
    const ArchiveEntry *first_user = NULL;
    bool joining = false;

    *place = NULL;
    vec_each (entry, &writer->real->entries) {
        const Relation *home = schema_map_home(&writer->rework.real, entry);

        if (home == NULL || !rework_replays(&writer->rework, entry))
            continue;
        if (joins_kept_parent(writer, entry)) {
            joining = true;

            /* Stock leaves the indexes above a foreign partition invalid. */
            for (const Relation *member = home; member; member = relations_next_below(home, member))
                if (text_is(member->entry->desc, "FOREIGN TABLE"))
                    return refuse(member->entry, " is a new partition", reason);
        }
        if (home->parent != NULL && (kind_of(entry)->flags & (KIND_MAKES_INDEX | KIND_WHOLE_TREE)))
            *place = entry;
        else if (first_user == NULL &&
                 (text_is(entry->desc, "FK CONSTRAINT") || text_is(entry->desc, "TRIGGER")))
            first_user = entry;
    }
    return !joining || first_user == NULL || first_user > *place ||
           refuse(first_user, " comes before the indexes of a new partition", reason);
}

static void write_attachments(Writer *writer, const char *desc)
{
    vec_each (entry, &writer->real->entries)
        if (text_is(entry->desc, desc) && rework_replays(&writer->rework, entry) &&
            joins_kept_parent(writer, entry))
            vec_push(&writer->out->entries, *entry);
}

static void write_change_in_place(Writer *writer, const ArchiveEntry *entry)
{
    const Drift *drift = writer->rework.drift;
    uint32_t position = archive_position(writer->real, entry);

    if (drift->changes[position] & DRIFT_DEFINITION)
        undo_replace(writer->real, &writer->staged->entries.items[drift->staged_of[position]],
                     entry, &writer->sql);
    if (drift->changes[position] & DRIFT_OWNER)
        render_owner(entry, &writer->sql);

    /* A label cannot be used in the transaction that added it. */
    emit(writer, text_is(entry->desc, "TYPE") ? "STAGED CATALOGS" : "STAGED CHANGE", entry);
}

static void write_replay(Writer *writer, const ArchiveEntry *attach_place)
{
    vec_each (entry, &writer->real->entries) {
        if (!rework_replays(&writer->rework, entry) && !text_is(entry->desc, "DEFAULT ACL"))
            write_change_in_place(writer, entry);
        else if (!joins_kept_parent(writer, entry))
            vec_push(&writer->out->entries, *entry);
        if (entry == attach_place) {
            write_attachments(writer, "TABLE ATTACH");
            write_attachments(writer, "INDEX ATTACH");
        }
    }
    trigger_order_restore(&writer->rework, &writer->sql);
    emit(writer, "STAGED CHANGE", NULL);
}

static void need_tree(Patch *patch, const Relation *top)
{
    for (const Relation *member = top; member != NULL; member = relations_next_below(top, member))
        *map_slot(&patch->tables, map_key(&member->entry->oid)) = 1;
}

static bool is_default_partition(const Writer *writer, const ArchiveEntry *attach, Script *script)
{
    return script_parse(script, attach->defn, writer->real->standard_strings) &&
           script->statements.count > 0 &&
           sql_seek(&script->statements.items[0].tokens, "DEFAULT %e", NULL);
}

/*
 * A stage has no files for tables and indexes.  But a new index or check scans its table, ATTACH
 * scans the default partition, and a key is validated by a query that is planned on both sides.
 */
static void find_needed_files(Writer *writer)
{
    SchemaMap *map = &writer->rework.real;
    bool *growing = mem_alloc(map->relations.all.count, sizeof(bool));
    Script script = {0};

    vec_each (entry, &writer->real->entries) {
        Relation *home = schema_map_home(map, entry);

        if (home == NULL || !rework_replays(&writer->rework, entry))
            continue;
        uint32_t *seen = map_slot(&writer->patch->redone, map_key(&home->entry->oid));
        if (*seen == MAP_NONE)
            vec_push(&writer->patch->redone_list, *seen = home->entry->oid);
        if (home->first_child == NULL)
            need_tree(writer->patch, home);
        if (text_is(entry->desc, "TABLE ATTACH"))
            growing[relations_index(&map->relations, relations_root(home))] = true;
    }
    vec_each (entry, &writer->real->entries) {
        Relation *home = text_is(entry->desc, "TABLE ATTACH") ? schema_map_home(map, entry) : NULL;

        if (home != NULL && growing[relations_index(&map->relations, relations_root(home))] &&
            is_default_partition(writer, entry, &script))
            need_tree(writer->patch, home);
    }
    vec_each (each, &map->keys) {
        bool replayed = rework_replays(&writer->rework, each->entry);

        if (replayed)
            need_tree(writer->patch, each->key.table);
        if (replayed || growing[relations_index(&map->relations, relations_root(each->key.table))])
            need_tree(writer->patch, each->key.referenced);
    }
    script_free(&script);
    free(growing);
}

/* The database's settings may change what a definition means. */
static bool keeps_database(const Drift *drift, Buf *reason)
{
    vec_each (entry, &drift->real->entries) {
        uint32_t position = archive_position(drift->real, entry);

        if (kind_of(entry)->lane == LANE_DATABASE &&
            (drift->changes[position] != 0 || drift->staged_of[position] == ARCHIVE_NO_ENTRY))
            return refuse(entry, " cannot be changed in place", reason);
    }
    return true;
}

static bool needs_replayed_type(const Writer *writer, const ArchiveEntry *entry)
{
    for (uint32_t i = 0; i < entry->dependency_count; i++) {
        const ArchiveEntry *needed = archive_dependency(writer->real, entry, i);

        if (needed != NULL && (kind_of(needed)->flags & KIND_MAKES_TYPE) &&
            rework_replays(&writer->rework, needed))
            return true;
    }
    return false;
}

/*
 * No kept definition uses a type that is replayed, and rework.c finds the callers of a namesake.
 * But no dependency leads to those of a built-in one.
 */
static bool may_change_meanings(const Writer *writer, const ArchiveEntry *replayed)
{
    if (text_is(replayed->desc, "CAST"))
        return !undo_is_in_extension(replayed) || !needs_replayed_type(writer, replayed);
    if (text_is(replayed->desc, "OPERATOR") && !undo_is_in_extension(replayed))
        return true;
    return schema_map_is_overloadable(replayed) && text_is(replayed->schema, "pg_catalog");
}

/* Stock parses every expression again, and these would change what a kept one's text means. */
static bool keeps_meanings(const Writer *writer, Buf *reason)
{
    static const char *const arrays[] = {"regproc\"[]", "regprocedure\"[]", "regnamespace\"[]"};
    bool renumbers = false;

    vec_each (entry, &writer->staged->entries)
        renumbers |= rework_removes(&writer->rework, entry) &&
                     kind_of(entry)->lane != LANE_REMARK && kind_of(entry)->lane != LANE_RELATION &&
                     kind_of(entry)->lane != LANE_PART;
    vec_each (entry, &writer->real->entries) {
        bool replayed = rework_replays(&writer->rework, entry);

        if (replayed && may_change_meanings(writer, entry))
            return refuse(entry, " may change what other definitions mean", reason);

        /* The server records no dependency for the OIDs in such a constant. */
        for (size_t i = 0; i < lengthof(arrays) && renumbers && !replayed && entry->defn; i++)
            if (strstr(entry->defn, arrays[i]) != NULL)
                return refuse(entry, " may hold the OID of an object that is dropped", reason);
    }
    return true;
}

bool patch_write(Patch *patch, const Drift *drift, Archive *out, Buf *reason)
{
    Writer writer = {.patch = patch, .staged = drift->staged, .real = drift->real, .out = out};
    const ArchiveEntry *attach_place;

    if (!keeps_database(drift, reason))
        return false;

    bool ok = rework_find(&writer.rework, drift, reason) && is_worthwhile(&writer, reason) &&
              keeps_meanings(&writer, reason) && find_attach_place(&writer, &attach_place, reason);
    if (ok) {
        write_resets(&writer);
        write_drops(&writer);
        write_replay(&writer, attach_place);
        find_needed_files(&writer);
    }
    rework_free(&writer.rework);
    buf_free(&writer.sql);
    return ok;
}

void patch_free(Patch *patch)
{
    map_free(&patch->tables);
    map_free(&patch->redone);
    free(patch->redone_list.items);
    *patch = (Patch){0};
}
