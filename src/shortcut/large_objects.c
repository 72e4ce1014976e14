/*
 * Large objects, set-based.  In an upgrade a large object is a row of pg_largeobject_metadata,
 * and a row of pg_shdepend for each role involved that is not pinned.
 *
 * Objects are inserted by owner.  Of those that share an owner and the same grants, the first
 * gets the real commands, and the others get copies of the rows that these wrote.
 */
#include "shortcut/rewrite.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/quote.h"
#include "base/sql.h"
#include "plan/render.h"

#define CLASS_OID "'pg_catalog.pg_largeobject'::regclass"

typedef struct Group {
    const char *owner;
    Buf commands; /* of a grant group: the real ones, for the first object */
    uint32_t first;
    Buf oids; /* of a grant group: the other objects */
} Group;

typedef struct Groups {
    Map by_key;
    VEC(Group) all;
} Groups;

typedef struct State {
    Groups created;
    Groups granted;
    Buf remarks; /* comments and labels, which need their object to exist */
} State;

static Group *group_for(Groups *groups, Span key)
{
    uint32_t *index = map_slot(&groups->by_key, key);

    if (*index == MAP_NONE) {
        *index = (uint32_t)groups->all.count;
        vec_push(&groups->all, (Group){0});
    }
    return &groups->all.items[*index];
}

static void add_oids(Group *group, const uint32_t *oids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        buf_format(&group->oids, "%s%" PRIu32, group->oids.length > 0 ? "," : "", oids[i]);
}

static bool take_creation(State *state, const Rewrite *rewrite, const IndexVec *oids)
{
    const ArchiveEntry *entry = rewrite->entry;

    if (text_is(entry->desc, "BLOB")) {
        Span literal;
        uint64_t oid;

        if (rewrite->script.statements.count != 1)
            return false;

        Cursor cursor = rewrite->script.statements.items[0].tokens;
        if (!sql_take(&cursor, "SELECT pg_catalog.lo_create(%s) %e", &literal) ||
            !sql_quoted_uint(literal, UINT32_MAX, &oid) || oid != oids->items[0])
            return false;
    }
    if (text_is_empty(entry->owner) || text_is_empty(entry->drop))
        return false;

    Group *group = group_for(&state->created, span_of(entry->owner));
    group->owner = entry->owner;
    add_oids(group, oids->items, oids->count);
    return true;
}

static bool take_grants(State *state, const Rewrite *rewrite, const ArchiveEntry *subject,
                        const IndexVec *oids)
{
    Buf key = {0};

    if (text_is_empty(subject->owner) ||
        (oids->count > 1 && !text_starts_with(rewrite->entry->tag, "LARGE OBJECTS ")))
        return false;
    quote_identifier(&key, subject->owner);

    bool ok = render_for_large_object(&rewrite->script, 0, &key);
    if (ok) {
        Group *group = group_for(&state->granted, buf_span(&key));
        size_t real = group->commands.length == 0;

        if (real) {
            group->first = oids->items[0];
            render_for_large_object(&rewrite->script, group->first, &group->commands);
        }
        add_oids(group, oids->items + real, oids->count - real);
    }
    buf_free(&key);
    return ok;
}

static void put_off(void *context, Rewrite *rewrite)
{
    State *state = context;
    const ArchiveEntry *entry = rewrite->entry;
    const ArchiveEntry *subject = rewrite->step->kind->lane == LANE_REMARK
                                      ? plan_subject(rewrite->plan->archive, entry)
                                      : entry;
    IndexVec oids = {0};

    if (subject == NULL || kind_of(subject)->lane != LANE_LARGE_OBJECT)
        return;

    bool is_acl = text_is(entry->desc, "ACL");
    bool taken = (subject == entry || is_acl) && render_large_objects(subject, &oids) &&
                 oids.count > 0 &&
                 (is_acl ? take_grants(state, rewrite, subject, &oids)
                         : take_creation(state, rewrite, &oids));
    if (!taken && subject != entry) {
        render_definition(rewrite->plan->archive, entry, &state->remarks);
        taken = true;
    }
    if (taken) {
        rewrite->script.statements.count = 0;
        rewrite->changed = rewrite->skip_owner = true;
    }
    free(oids.items);
}

static void flush_created(const Group *group, Buf *out)
{
    Buf role = {0};

    quote_identifier(&role, group->owner);
    buf_format(out,
               "WITH made AS (INSERT INTO pg_catalog.pg_largeobject_metadata (oid, lomowner)"
               " SELECT pg_catalog.unnest('{%s}'::oid[]), ",
               group->oids.data);
    quote_literal(out, buf_span(&role));
    buf_add_text(out, "::regrole RETURNING oid, lomowner) INSERT INTO pg_catalog.pg_shdepend"
                      " SELECT " SQL_THIS_DATABASE ", " CLASS_OID ", oid, 0,"
                      " 'pg_catalog.pg_authid'::regclass, lomowner, 'o'"
                      " FROM made WHERE lomowner >= " SQL_FIRST_UNPINNED ";\n");
    buf_free(&role);
}

static void flush_granted(const Group *group, Buf *out)
{
    buf_add_span(out, buf_span(&group->commands));
    if (group->oids.length == 0)
        return;
    buf_format(out,
               "WITH copied AS (UPDATE pg_catalog.pg_largeobject_metadata SET lomacl ="
               " (SELECT lomacl FROM pg_catalog.pg_largeobject_metadata WHERE oid = '%" PRIu32 "')"
               " WHERE oid = ANY ('{%s}'::oid[]) RETURNING oid),"
               " model AS MATERIALIZED (SELECT * FROM pg_catalog.pg_shdepend"
               " WHERE dbid = " SQL_THIS_DATABASE " AND classid = " CLASS_OID
               " AND objid = '%" PRIu32 "' AND deptype = 'a')"
               " INSERT INTO pg_catalog.pg_shdepend SELECT dbid, classid, copied.oid, objsubid,"
               " refclassid, refobjid, deptype FROM copied, model;\n",
               group->first, group->oids.data, group->first);
}

static void flush_groups(Groups *groups, void (*flush_group)(const Group *, Buf *), Buf *out)
{
    vec_each (group, &groups->all) {
        flush_group(group, out);
        buf_free(&group->commands);
        buf_free(&group->oids);
    }
    free(groups->all.items);
    map_free(&groups->by_key);
    *groups = (Groups){0};
}

static void flush(void *context, Buf *out)
{
    State *state = context;

    flush_groups(&state->created, flush_created, out);
    buf_add_span(out, buf_span(&state->remarks));
    buf_free(&state->remarks);
    flush_groups(&state->granted, flush_granted, out);
}

const Shortcut shortcut_large_objects = {
    .state_size = sizeof(State), .rewrite = put_off, .flush = flush};
