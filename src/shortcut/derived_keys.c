/*
 * Makes a foreign key to a table with many partitions linear.
 *
 * The server derives a constraint for each of them, and names it by trying numbers from 1.  Before
 * 18 it also plans a join with all of them for each referencing partition.  So all but the first
 * two are parked as in attach.c while the key is added, and the others get copies of the rows that
 * the server made for the second, with the next free numbers.
 *
 * The numbers follow the order of the partitions' bounds, which only the server knows.  It shows in
 * the OIDs of a trigger that is cloned to all of them for the purpose, and removed again.
 */
#include "shortcut/rewrite.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/quote.h"
#include "plan/names.h"
#include "shortcut/foreign_key.h"

/* In tries of a name.  A partition in a validating join costs about JOIN_COST of them. */
#define WORTH_COPYING 40000
#define JOIN_COST 50
#define FEWEST_MEMBERS 8

/* For "_fkey", the separators and the number. */
#define NAME_RESERVE 12

#define ORDER_TRIGGER "pg_hoist order of partitions"

/* Takes the array of the tree's OIDs.  The condition on the name must not choose the index. */
#define ORDER_TRIGGERS                                                                             \
    "(SELECT t.oid, tgrelid AS member,"                                                            \
    " (SELECT tgrelid FROM pg_catalog.pg_trigger WHERE oid = t.tgparentid) AS above"               \
    " FROM pg_catalog.pg_trigger t WHERE tgrelid = ANY (%s)"                                       \
    " AND tgname::text COLLATE \"POSIX\" = '" ORDER_TRIGGER "' ORDER BY t.oid"
#define PARKED_MEMBERS ORDER_TRIGGERS " OFFSET 3)"

#define NEXT_OID(catalog)                                                                          \
    "pg_catalog.pg_nextoid('pg_catalog." catalog "', 'oid', 'pg_catalog." catalog "_oid_index')"
#define IS_CLASS(catalog) "refclassid = 'pg_catalog." catalog "'::regclass"

/* The bits of pg_trigger.tgtype are 1 for a row, 8 for a deletion and 16 for an update. */
#define ACTION_TRIGGER(type)                                                                       \
    "(SELECT oid FROM pg_catalog.pg_trigger WHERE tgconstraint = c.oid"                            \
    " AND tgrelid::int8 = c.confrelid::int8 AND tgtype = " type ")"

/* clang-format off */

/* Takes the table and the key's name.  "made" is the key and what the server has derived from it. */
#define FIND_MODEL \
    "WITH own AS MATERIALIZED (SELECT * FROM pg_catalog.pg_constraint WHERE conrelid = '%" PRIu32 "')," \
    " made AS (SELECT confrelid AS member, oid AS id, " ACTION_TRIGGER("9") " AS on_delete, " \
    ACTION_TRIGGER("17") " AS on_update FROM own c" \
    " WHERE oid >= (SELECT oid FROM own WHERE conname = %s::name))," \
    " model AS MATERIALIZED (SELECT c AS whole, c.*, rtrim(conname, '0123456789') AS stem" \
    " FROM pg_catalog.pg_constraint c WHERE oid = (SELECT max(id) FROM made)),"

/* Takes the array of the tree's OIDs.  A JSON object serves as an index on the new OIDs. */
#define PLAN_COPIES \
    " fresh AS MATERIALIZED (SELECT member, above, row_number() OVER () AS place, " \
    NEXT_OID("pg_constraint") " AS id, " NEXT_OID("pg_trigger") " AS on_delete, " \
    NEXT_OID("pg_trigger") " AS on_update FROM " PARKED_MEMBERS " parked)," \
    " ids AS (SELECT jsonb_object_agg(member, ARRAY[id, on_delete, on_update]) AS by_member FROM" \
    " (TABLE made UNION ALL SELECT member, id, on_delete, on_update FROM fresh) every)," \
    " names AS MATERIALIZED (SELECT ARRAY(SELECT name FROM (SELECT (stem || generate_series(" \
    "substr(conname, length(stem) + 1)::int + 1, 2147483647))::name AS name) tried" \
    " WHERE (SELECT 1 FROM pg_catalog.pg_constraint WHERE conname = name" \
    " AND connamespace = model.connamespace LIMIT 1) IS NULL" \
    " LIMIT (SELECT count(*) FROM fresh)) AS free FROM model)," \
    " copies AS MATERIALIZED (SELECT fresh.*, (SELECT free FROM names)[place] AS name," \
    " (SELECT by_member FROM ids) -> above::text AS ids_above," \
    " (SELECT indexrelid FROM pg_catalog.pg_index WHERE indrelid = member" \
    " AND pg_partition_root(indexrelid) = pg_partition_root(conindid)) AS index," \
    " ARRAY(SELECT (SELECT attnum FROM pg_catalog.pg_attribute WHERE attrelid = member AND attname =" \
    " (SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = confrelid AND attnum = number))" \
    " FROM unnest(confkey) number) AS columns FROM model, fresh),"

#define WRITE_COPIES \
    " keys AS (INSERT INTO pg_catalog.pg_constraint SELECT copy.* FROM model, copies," \
    " jsonb_populate_record(whole, jsonb_build_object('oid', id, 'conname', name, 'conindid', index," \
    " 'conparentid', ids_above -> 0, 'confrelid', member, 'confkey', columns)) copy)," \
    " actions AS MATERIALIZED (SELECT t AS whole, t.* FROM pg_catalog.pg_trigger t" \
    " WHERE tgconstraint = (SELECT oid FROM model))," \
    " triggers AS (INSERT INTO pg_catalog.pg_trigger SELECT copy.* FROM actions, copies," \
    " LATERAL (VALUES (CASE tgtype WHEN 9 THEN on_delete ELSE on_update END)) v(own_id)," \
    " jsonb_populate_record(whole, jsonb_build_object('oid', own_id, 'tgrelid', member," \
    " 'tgparentid', ids_above -> CASE tgtype WHEN 9 THEN 1 ELSE 2 END, 'tgconstraint', id," \
    " 'tgname', rtrim(tgname, '0123456789') || own_id, 'tgconstrindid', index)) copy" \
    " RETURNING tableoid, oid, tgconstraint)," \
    " needs AS MATERIALIZED (SELECT d.*, confrelid, conindid, confkey FROM model, pg_catalog.pg_depend d" \
    " WHERE classid = 'pg_catalog.pg_constraint'::regclass AND objid = (SELECT oid FROM model))" \
    " INSERT INTO pg_catalog.pg_depend SELECT classid, id, objsubid, refclassid," \
    " CASE WHEN " IS_CLASS("pg_constraint") " THEN (ids_above ->> 0)::oid" \
    " WHEN " IS_CLASS("pg_class") " AND refobjid = confrelid THEN member" \
    " WHEN " IS_CLASS("pg_class") " AND refobjid = conindid THEN index ELSE refobjid END," \
    " CASE WHEN " IS_CLASS("pg_class") " AND refobjid = confrelid" \
    " THEN columns[array_position(confkey, refobjsubid::int2)] ELSE refobjsubid END, deptype" \
    " FROM needs, copies UNION ALL SELECT tableoid, oid, 0, 'pg_catalog.pg_constraint'::regclass," \
    " tgconstraint, 0, 'i' FROM triggers;\n"

#define REMOVE_ORDER_TRIGGERS \
    "WITH gone AS (DELETE FROM pg_catalog.pg_trigger WHERE oid = ANY (ARRAY(SELECT oid FROM " \
    ORDER_TRIGGERS ") every)) RETURNING oid) DELETE FROM pg_catalog.pg_depend" \
    " WHERE classid = 'pg_catalog.pg_trigger'::regclass AND objid = ANY (ARRAY(TABLE gone));\n"

/* clang-format on */

static void prepare(void *state, Plan *plan)
{
    *(bool **)state = foreign_key_find_mergeable(&plan->relations);
}

static bool is_worth_it(const Plan *plan, const ForeignKey *key)
{
    uint64_t members = key->referenced->reach;
    uint64_t joins = key->partitioned && !major_has(plan->major, FEATURE_PARTITIONED_NOT_VALID)
                         ? key->table->reach
                         : 0;

    return key->referenced->first_child != NULL && members >= FEWEST_MEMBERS &&
           members * (members + joins * JOIN_COST) >= WORTH_COPYING;
}

/* A longer number would cut a long name shorter.  Its stem is the key's name only from 18 on. */
static bool has_room_for_numbers(const ForeignKey *key)
{
    Buf stem = {0};

    buf_add_text(&stem, key->table->entry->tag);
    sql_decode_name(&stem, key->columns);

    size_t length = names_longest_length(buf_span(&stem));
    buf_free(&stem);
    return MAX_OF(length, names_longest_length(key->name)) + NAME_RESERVE <= NAME_LIMIT;
}

/*
 * From 18, a referencing partition that has a constraint of the key's name takes the next number,
 * which must come after all of the copies'.  The name of a deferred NOT NULL is a literal.
 */
static bool competes_for_numbers(const Plan *plan, const ForeignKey *key)
{
    Buf literal = {0};
    bool found = false;

    if (!key->partitioned || !major_has(plan->major, FEATURE_PARTITIONED_NOT_VALID))
        return false;
    sql_name_as_literal(&literal, key->name);
    vec_each (entry, &plan->archive->entries)
        if (!found && kind_of(entry)->lane != LANE_REMARK && !text_is(entry->desc, "FK CONSTRAINT"))
            found = memmem(entry->defn, strlen(entry->defn), key->name.start, key->name.length) ||
                    strstr(entry->defn, literal.data);
    buf_free(&literal);
    return found;
}

static void park_members(const ForeignKey *key, const char *members, const char *parents, Buf *out)
{
    buf_add_text(out, "CREATE TRIGGER \"" ORDER_TRIGGER "\" BEFORE UPDATE ON ");
    quote_qualified(out, key->referenced->entry->schema, key->referenced->entry->tag);
    buf_format(out,
               " FOR EACH ROW EXECUTE FUNCTION pg_catalog.suppress_redundant_updates_trigger();\n"
               "UPDATE pg_catalog.pg_inherits SET inhparent = " REWRITE_PARKING_OID
               " WHERE inhrelid = ANY (ARRAY(SELECT member FROM " PARKED_MEMBERS " parked));\n",
               members);
    rewrite_invalidate(parents, out);
}

static void copy_rows(const ForeignKey *key, const char *members, Buf *out)
{
    Buf literal = {0};

    sql_name_as_literal(&literal, key->name);
    buf_format(out,
               "UPDATE pg_catalog.pg_inherits SET inhparent = above FROM " PARKED_MEMBERS
               " parked WHERE inhrelid = member;\n",
               members);
    buf_format(out, FIND_MODEL, key->table->entry->oid, literal.data);
    buf_format(out, PLAN_COPIES, members);
    buf_add_text(out, WRITE_COPIES);
    buf_format(out, REMOVE_ORDER_TRIGGERS, members);
    rewrite_invalidate(members, out);
    buf_free(&literal);
}

static void derive_by_copying(void *state, Rewrite *rewrite)
{
    const bool *mergeable = *(bool **)state;
    Relations *relations = &rewrite->plan->relations;
    ForeignKey key;

    if (!foreign_key_match(relations, rewrite->entry, &rewrite->script, &key) || !key.validated ||
        mergeable[relations_index(relations, key.table)] ||
        relations_root(key.table) == relations_root(key.referenced) ||
        !is_worth_it(rewrite->plan, &key) || !has_room_for_numbers(&key) ||
        competes_for_numbers(rewrite->plan, &key))
        return;

    const char *members = rewrite_tree_oids(&rewrite->scratch, key.referenced, false);
    park_members(&key, members, rewrite_tree_oids(&rewrite->scratch, key.referenced, true),
                 rewrite->before);
    copy_rows(&key, members, &rewrite->after);
}

static void release(void *state)
{
    free(*(bool **)state);
}

const Shortcut shortcut_derived_keys = {.state_size = sizeof(bool *),
                                        .prepare = prepare,
                                        .rewrite = derive_by_copying,
                                        .release = release};
