#include "patch/rework.h"

#include <stdlib.h>
#include <string.h>

#include "patch/undo.h"
#include "plan/names.h"
#include "plan/plan.h"

/*
 * The entries of both archives are nodes of a graph, and so are groups of entries.  An edge says
 * that if one node is redone, so is another.
 */
typedef struct Node {
    uint32_t first;  /* index + 1 into Search.edges, or 0 */
    uint32_t latest; /* of a group of competitors: the staged place of the one that came last */
    uint32_t later;  /* of a group of overloads: the group of those seen so far, or 0 */
    bool redone;
} Node;

typedef struct Search {
    Rework *rework;
    VEC(Node) nodes; /* the staged entries, the real ones, and then the groups */
    VEC(Edge) edges; /* linked lists: "from" is the next index + 1 */
    IndexVec pending;
    Map groups;
    Buf key;
    Buf sql; /* which is thrown away */

    /* The archive that is being looked at. */
    SchemaMap *map;
    uint32_t base;
} Search;

typedef enum Group {
    GROUP_ARRAY_NAME = 'a',
    GROUP_DERIVED_NAMES = 'd',
    GROUP_LATE_CHECKS = 'c',
    GROUP_LATER_OVERLOADS = 'l',
    GROUP_MEMBERS = 'm',
    GROUP_MERGED_KEYS = 'k',
    GROUP_NOT_NULL_NAME = 'n',
    GROUP_PRIVILEGES = 'p',
    GROUP_OVERLOADS = 'o',
    GROUP_STATISTICS = 's',
    GROUP_TRIGGERS = 't',
} Group;

static uint32_t node_of(const Search *search, const ArchiveEntry *entry)
{
    return search->base + archive_position(search->map->archive, entry);
}

static void imply(Search *search, uint32_t cause, uint32_t effect)
{
    vec_push(&search->edges, ((Edge){search->nodes.items[cause].first, effect}));
    search->nodes.items[cause].first = (uint32_t)search->edges.count;
}

static void redo(Search *search, uint32_t node)
{
    if (!search->nodes.items[node].redone)
        vec_push(&search->pending, node);
    search->nodes.items[node].redone = true;
}

static void propagate(Search *search)
{
    while (search->pending.count > 0) {
        uint32_t node = search->pending.items[--search->pending.count];

        for (uint32_t i = search->nodes.items[node].first; i != 0;
             i = search->edges.items[i - 1].from)
            redo(search, search->edges.items[i - 1].to);
    }
}

/* Each archive has groups of its own.  They meet through the entries that both have. */
static Span group_key(Search *search, Group group, Span name)
{
    buf_truncate(&search->key, 0);
    buf_add(&search->key, &search->base, sizeof(search->base));
    buf_add_char(&search->key, (char)group);
    buf_add_span(&search->key, name);
    return buf_span(&search->key);
}

static uint32_t group_named(Search *search, Group group, Span name)
{
    uint32_t *node = map_slot(&search->groups, group_key(search, group, name));

    if (*node == MAP_NONE) {
        *node = (uint32_t)search->nodes.count;
        vec_push(&search->nodes, (Node){0});
    }
    return *node;
}

static Span identity_of(const ArchiveEntry *entry)
{
    return map_key(&entry->id);
}

static uint32_t group_of(Search *search, Group group, const ArchiveEntry *entry)
{
    return group_named(search, group, identity_of(entry));
}

/* All members of a group are redone together. */
static void join(Search *search, uint32_t group, const ArchiveEntry *entry)
{
    imply(search, group, node_of(search, entry));
    imply(search, node_of(search, entry), group);
}

static void join_if_formed(Search *search, Group group, Span name, const ArchiveEntry *entry)
{
    uint32_t node = map_get(&search->groups, group_key(search, group, name));

    if (node != MAP_NONE)
        join(search, node, entry);
}

static Span schema_of(const ArchiveEntry *entry)
{
    return span_of(entry->schema ? entry->schema : "");
}

static const ArchiveEntry *top_of(Relation *relation)
{
    return (relation->family ? relation->family : relations_root(relation))->entry;
}

/*
 * Who gets a contested name depends on the order of creation.  A new dependency elsewhere can
 * change that order for two entries that are themselves unchanged.
 */
static void compete(Search *search, uint32_t group, const ArchiveEntry *entry)
{
    const Drift *drift = search->rework->drift;
    uint32_t place = search->map->archive == drift->real
                         ? drift->staged_of[archive_position(drift->real, entry)]
                         : ARCHIVE_NO_ENTRY;

    join(search, group, entry);
    if (place == ARCHIVE_NO_ENTRY)
        return;
    if (place < search->nodes.items[group].latest)
        redo(search, group);
    search->nodes.items[group].latest = place;
}

static void link_generated_names(Search *search)
{
    const Archive *archive = search->map->archive;
    bool *contested = names_find_contested_not_null(archive);
    Names names;

    names_init(&names, archive, NULL);
    vec_each (entry, &archive->entries) {
        Span contest = kind_of(entry)->flags & KIND_MAKES_TYPE ? names_array_contest(&names, entry)
                                                               : (Span){0};

        if (contest.start != NULL)
            compete(search, group_named(search, GROUP_ARRAY_NAME, contest), entry);
        if (contested[archive_position(archive, entry)])
            compete(search, group_named(search, GROUP_NOT_NULL_NAME, schema_of(entry)), entry);
    }
    names_free(&names);
    free(contested);
}

static bool is_late_check(const ArchiveEntry *entry)
{
    return text_is(entry->desc, "CHECK CONSTRAINT") ||
           (text_is(entry->desc, "CONSTRAINT") && strstr(entry->defn, " NOT NULL ") != NULL);
}

static bool is_clone_state(const ArchiveEntry *trigger)
{
    return text_starts_with(trigger->defn + strspn(trigger->defn, "\n"), "ALTER ");
}

/* DROP TABLE takes a table off the EXCEPT list, and the archive has no dependency for that. */
static void link_excepted_tables(Search *search, const ArchiveEntry *publication)
{
    Script script = {0};
    Span name;

    script_parse(&script, publication->defn, search->map->archive->standard_strings);
    vec_each (statement, &script.statements) {
        for (Cursor cursor = statement->tokens; cursor.at < cursor.end; cursor.at++) {
            Cursor here = cursor;
            const Relation *table = sql_take(&here, "%q", &name)
                                        ? relations_named(&search->map->relations, name)
                                        : NULL;

            if (table != NULL)
                imply(search, node_of(search, table->entry), node_of(search, publication));
        }
    }
    script_free(&script);
}

static void link_entry(Search *search, const ArchiveEntry *entry)
{
    const ArchiveEntry *subject = plan_subject(search->map->archive, entry);
    Relation *home = schema_map_home(search->map, entry);

    if (undo_concerns_public(entry)) {
        join(search, group_named(search, GROUP_PRIVILEGES, span_of("public")), entry);
    } else if (text_is(entry->desc, "ACL") && subject != NULL) {
        join(search, group_of(search, GROUP_PRIVILEGES, subject), entry);
    } else if (text_is(entry->desc, "ACL")) {
        /* A REVOKE on a catalog takes the grants on its columns too. */
        join(search, group_named(search, GROUP_PRIVILEGES, span_of("catalogs")), entry);
    } else if (text_is(entry->desc, "TRIGGER") && home != NULL && home->first_child != NULL) {
        /* It overwrites the states that its clones have, and the archive may not lead to those. */
        imply(search, node_of(search, entry), group_of(search, GROUP_TRIGGERS, top_of(home)));
        if (is_clone_state(entry))
            imply(search, group_of(search, GROUP_TRIGGERS, top_of(home)), node_of(search, entry));
    } else if (text_is(entry->desc, "TRIGGER") && home != NULL && is_clone_state(entry)) {
        imply(search, group_of(search, GROUP_TRIGGERS, top_of(home)), node_of(search, entry));
    } else if (text_is(entry->desc, "STATISTICS") && home != NULL) {
        /* The planner considers them in the order of their OIDs. */
        join(search, group_of(search, GROUP_STATISTICS, home->entry), entry);
    } else if (text_is(entry->desc, "TABLE ATTACH") && home != NULL) {
        imply(search, node_of(search, entry), node_of(search, home->entry));
        imply(search, node_of(search, entry), group_of(search, GROUP_MEMBERS, top_of(home)));
    } else if (text_is(entry->desc, "PUBLICATION")) {
        link_excepted_tables(search, entry);
    } else if (is_late_check(entry) && home != NULL && home->reach > 1) {
        /* It is merged into the children that have it, and created in the others. */
        join(search, group_of(search, GROUP_LATE_CHECKS, top_of(home)), entry);
    }
}

/* Whether a name may be in the way of one that the server derives for a partition. */
static bool may_be_in_the_way(const ForeignKey *key)
{
    char last = key->name.start[key->name.length - (key->name.start[0] == '"' ? 2 : 1)];

    return last >= '0' && last <= '9';
}

/*
 * ATTACH gives a new partition its parent's keys as stock would.  But a key to a partitioned table
 * has a numbered constraint for each partition, and keys at two levels of a tree may be merged.
 */
static void link_keys(Search *search)
{
    SchemaMap *map = search->map;
    bool *mergeable = foreign_key_find_mergeable(&map->relations);

    vec_each (each, &map->keys) {
        const ForeignKey *key = &each->key;
        bool derives = key->referenced->first_child != NULL;
        bool merges = mergeable[relations_index(&map->relations, key->table)];

        if (derives) {
            imply(search, group_of(search, GROUP_MEMBERS, top_of(key->referenced)),
                  node_of(search, each->entry));
            join(search, group_named(search, GROUP_DERIVED_NAMES, schema_of(each->entry)),
                 each->entry);
            join(search, group_of(search, GROUP_DERIVED_NAMES, key->table->entry), each->entry);
        }
        if (merges)
            join(search, group_of(search, GROUP_MERGED_KEYS, top_of(key->table)), each->entry);
        if (key->partitioned && (derives || merges || !key->validated))
            imply(search, group_of(search, GROUP_MEMBERS, top_of(key->table)),
                  node_of(search, each->entry));
    }
    vec_each (each, &map->keys) {
        join_if_formed(search, GROUP_DERIVED_NAMES, identity_of(each->key.table->entry),
                       each->entry);
        if (may_be_in_the_way(&each->key))
            join_if_formed(search, GROUP_DERIVED_NAMES, schema_of(each->entry), each->entry);
    }
    free(mergeable);
}

static void look_at(Search *search, bool real)
{
    search->map = real ? &search->rework->real : &search->rework->staged;
    search->base = real ? (uint32_t)search->rework->drift->staged->entries.count : 0;
}

static void link_archive(Search *search)
{
    vec_each (entry, &search->map->archive->entries)
        if (!drift_is_refreshed(entry))
            link_entry(search, entry);
    vec_each (relation, &search->map->relations.all)
        join_if_formed(search, GROUP_LATE_CHECKS, identity_of(top_of(relation)), relation->entry);
    link_keys(search);
    link_generated_names(search);
}

/* Only the staged side counts: what a new object needs is either there or replayed before it. */
static void link_dependencies(Search *search)
{
    const Archive *archive = search->map->archive;

    vec_each (entry, &archive->entries) {
        for (uint32_t i = 0; i < entry->dependency_count && !drift_is_refreshed(entry); i++) {
            const ArchiveEntry *needed = archive_dependency(archive, entry, i);

            if (needed != NULL && !undo_concerns_public(needed))
                imply(search, node_of(search, needed), node_of(search, entry));
        }
    }
}

/* Grants are recorded under the owner's name, and stock makes them after it has set the owner. */
static void redo_privileges(Search *search, const ArchiveEntry *staged, const ArchiveEntry *real)
{
    look_at(search, false);
    redo(search, group_of(search, GROUP_PRIVILEGES, staged));
    look_at(search, true);
    redo(search, group_of(search, GROUP_PRIVILEGES, real));
}

static uint32_t overloads_of(Search *search, const ArchiveEntry *routine)
{
    char *name =
        mem_format("%s.%.*s", routine->schema, (int)strcspn(routine->tag, "("), routine->tag);
    uint32_t group = group_named(search, GROUP_OVERLOADS, span_of(name));

    free(name);
    return group;
}

/* Whether the entry names what it needs in a way that only the exact argument types match. */
static bool names_exactly(const ArchiveEntry *entry, const ArchiveEntry *needed)
{
    return kind_of(entry)->lane == LANE_REMARK || text_starts_with(entry->desc, "OPERATOR") ||
           text_is(entry->desc, "CAST") ||
           (text_is(entry->desc, "AGGREGATE") && text_is(needed->desc, "OPERATOR"));
}

/*
 * A call of something polymorphic may fit a namesake better.  Stock does not see those that come
 * later in the archive, so they must be gone while the call is parsed again.
 */
static void link_call(Search *search, const ArchiveEntry *caller, const ArchiveEntry *called)
{
    const Drift *drift = search->rework->drift;
    uint32_t group = overloads_of(search, called);
    uint32_t later = search->nodes.items[group].later;

    imply(search, group, node_of(search, caller));
    if (later == 0 || called->drop == NULL || strstr(called->drop, "\"any") == NULL)
        return;
    imply(search, node_of(search, caller), later);
    if (drift->changes[archive_position(drift->real, caller)] & DRIFT_DEFINITION)
        redo(search, later);
}

static void add_later_namesake(Search *search, const ArchiveEntry *entry)
{
    uint32_t group = overloads_of(search, entry);
    uint32_t onwards = group_of(search, GROUP_LATER_OVERLOADS, entry);

    imply(search, onwards, node_of(search, entry));
    if (search->nodes.items[group].later != 0)
        imply(search, onwards, search->nodes.items[group].later);
    search->nodes.items[group].later = onwards;
}

/*
 * Stock parses every call again, and may then prefer a new routine or operator of the same name.
 * A namesake that cannot be dropped stays, and only its callers are redone.
 */
static void redo_overloaded(Search *search)
{
    const Drift *drift = search->rework->drift;

    look_at(search, true);
    for (size_t position = drift->real->entries.count; position-- > 0;) {
        const ArchiveEntry *entry = &drift->real->entries.items[position];

        for (uint32_t i = 0; i < entry->dependency_count && !drift_is_refreshed(entry); i++) {
            const ArchiveEntry *needed = archive_dependency(drift->real, entry, i);

            if (needed != NULL && schema_map_is_overloadable(needed) &&
                !names_exactly(entry, needed))
                link_call(search, entry, needed);
        }
        if (!schema_map_is_overloadable(entry))
            continue;
        add_later_namesake(search, entry);
        if (!text_is(entry->desc, "OPERATOR") && !undo_is_in_extension(entry))
            imply(search, overloads_of(search, entry), node_of(search, entry));
        if (drift->staged_of[position] == ARCHIVE_NO_ENTRY)
            redo(search, overloads_of(search, entry));
    }
}

static void redo_differences(Search *search)
{
    const Drift *drift = search->rework->drift;
    uint32_t base = (uint32_t)drift->staged->entries.count;

    for (uint32_t i = 0; i < base; i++)
        if (drift->real_of[i] == ARCHIVE_NO_ENTRY &&
            !drift_is_refreshed(&drift->staged->entries.items[i]))
            redo(search, i);
    for (uint32_t i = 0; i < drift->real->entries.count; i++) {
        const ArchiveEntry *real = &drift->real->entries.items[i];
        uint32_t partner = drift->staged_of[i];

        if (partner == ARCHIVE_NO_ENTRY) {
            if (!drift_is_refreshed(real))
                redo(search, base + i);
            continue;
        }

        const ArchiveEntry *staged = &drift->staged->entries.items[partner];
        imply(search, partner, base + i);
        imply(search, base + i, partner);
        buf_truncate(&search->sql, 0);
        if (drift->changes[i] != 0 && undo_concerns_public(real))
            redo(search, partner);
        if ((drift->changes[i] & DRIFT_DEFINITION) &&
            !undo_replace(drift->real, staged, real, &search->sql))
            redo(search, partner);
        if (drift->changes[i] & DRIFT_OWNER)
            redo_privileges(search, staged, real);
    }
}

static bool is_redone(const Search *search, const ArchiveEntry *entry)
{
    return entry != NULL && search->nodes.items[node_of(search, entry)].redone;
}

/* Makes sure that the entry goes: by itself, or with what it belongs to.  False if it cannot. */
static bool provide_for_removal(Search *search, const ArchiveEntry *entry)
{
    const Archive *archive = search->map->archive;
    const Relation *home = schema_map_home(search->map, entry);
    const ArchiveEntry *whole = home ? home->entry : NULL;
    const ArchiveEntry *parent_part = schema_map_parent_part(search->map, entry);
    Buf *sql = &search->sql;
    bool goes;

    buf_truncate(sql, 0);
    if (undo_concerns_public(entry) || text_is(entry->desc, "DEFAULT ACL"))
        return true;
    if (kind_of(entry)->lane == LANE_REMARK) {
        whole = plan_subject(archive, entry);
        goes = text_is(entry->desc, "ACL") ? whole != NULL && undo_privileges(archive, whole, sql)
                                           : undo_remark(archive, entry, sql);
        if (whole != NULL && undo_concerns_public(whole))
            whole = NULL;
    } else if (parent_part != NULL) {
        goes = is_redone(search, parent_part);
    } else {
        goes = undo_drop(archive, entry, sql) && !(whole != NULL && undo_leaves_trace(entry));
    }
    if (!goes && whole != NULL)
        redo(search, node_of(search, whole));
    return goes || whole != NULL;
}

/* Whether a part needs its relation redone depends on what else is, so this goes in rounds. */
static const ArchiveEntry *settle(Search *search)
{
    const Archive *staged = search->rework->drift->staged;
    bool *seen = search->rework->removed;

    look_at(search, false);
    while (search->pending.count > 0) {
        propagate(search);
        vec_each (entry, &staged->entries) {
            uint32_t position = archive_position(staged, entry);

            if (seen[position] || !is_redone(search, entry))
                continue;
            seen[position] = true;
            if (!provide_for_removal(search, entry))
                return entry;
        }
    }
    return NULL;
}

bool rework_find(Rework *rework, const Drift *drift, Buf *reason)
{
    size_t staged_count = drift->staged->entries.count;
    size_t real_count = drift->real->entries.count;
    Search search = {.rework = rework};

    *rework = (Rework){.drift = drift,
                       .removed = mem_alloc(staged_count, sizeof(bool)),
                       .replayed = mem_alloc(real_count, sizeof(bool))};
    schema_map_build(&rework->staged, drift->staged);
    schema_map_build(&rework->real, drift->real);
    for (size_t i = 0; i < staged_count + real_count; i++)
        vec_push(&search.nodes, (Node){0});
    look_at(&search, false);
    link_dependencies(&search);
    link_archive(&search);
    look_at(&search, true);
    link_archive(&search);
    redo_differences(&search);
    redo_overloaded(&search);

    const ArchiveEntry *stuck = rework->staged.unreadable ? rework->staged.unreadable
                                : rework->real.unreadable ? rework->real.unreadable
                                                          : settle(&search);
    if (stuck != NULL) {
        archive_describe(stuck, reason);
        buf_add_text(reason, " cannot be taken back");
    }
    for (size_t i = 0; i < real_count; i++)
        rework->replayed[i] = search.nodes.items[staged_count + i].redone;
    free(search.nodes.items);
    free(search.edges.items);
    free(search.pending.items);
    map_free(&search.groups);
    buf_free(&search.key);
    buf_free(&search.sql);
    return stuck == NULL;
}

void rework_free(Rework *rework)
{
    schema_map_free(&rework->staged);
    schema_map_free(&rework->real);
    free(rework->removed);
    free(rework->replayed);
}

bool rework_removes(const Rework *rework, const ArchiveEntry *entry)
{
    return rework->removed[archive_position(rework->drift->staged, entry)];
}

bool rework_replays(const Rework *rework, const ArchiveEntry *entry)
{
    return rework->replayed[archive_position(rework->drift->real, entry)];
}
