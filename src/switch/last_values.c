#include "switch/last_values.h"

#include <inttypes.h>
#include <string.h>

#include "base/sql.h"

/* A role below this OID is pinned, and no dependency is recorded on it. */
#define OWNER_DEPENDENCIES                                                                         \
    "INSERT INTO pg_shdepend SELECT '%" PRIu32 "', '2613', id, 0, '1260', owner, 'o' FROM added"   \
    " WHERE owner >= '" SQL_FIRST_UNPINNED "';"

/* For XIDs and for multixacts.  Zero means that a relation has none. */
static bool precedes(uint32_t a, uint32_t b)
{
    return a != 0 && b != 0 && (int32_t)(a - b) < 0;
}

/* The sums are equal, so both have the same rows. */
static void write_relations(const CensusDatabase *then, const CensusDatabase *now, Buf *sql)
{
    size_t start = sql->length;

    for (size_t i = 0; i < MIN_OF(then->rows.count, now->rows.count); i++) {
        const CensusRow *staged = &then->rows.items[i];
        const CensusRow *row = &now->rows.items[i];

        if ((row->file == staged->file && !precedes(row->frozen_xid, staged->frozen_xid) &&
             !precedes(row->min_multixact, staged->min_multixact)) ||
            (row->oid < FIRST_USER_OID && census_find_relation(now, row->oid) == NULL))
            continue;
        buf_format(
            sql, "%s('%" PRIu32 "'::oid,'%" PRIu32 "'::oid,'%" PRIu32 "'::xid,'%" PRIu32 "'::xid)",
            sql->length > start ? ","
                                : "UPDATE pg_class SET (relfilenode, relfrozenxid, relminmxid)"
                                  " = (column2, column3, column4) FROM (VALUES ",
            row->oid, row->file, row->frozen_xid, row->min_multixact);
    }
    if (sql->length > start)
        buf_add_text(sql, ") v WHERE oid = column1 AND relfilenode <> 0;");
}

static void add_number(Buf *list, uint32_t number)
{
    buf_separate(list, ",");
    buf_format(list, "%" PRIu32, number);
}

/* An object that has changed is removed and added.  The proof has seen that none added has an ACL.
 */
static void write_large_objects(const CensusDatabase *then, const CensusDatabase *now,
                                bool transferred, Buf *sql)
{
    const CensusRows *before = &then->large_objects;
    const CensusRows *after = &now->large_objects;
    Buf removed = {0};
    Buf added = {0};
    Buf owners = {0};

    for (size_t i = 0, k = 0; i < before->count || k < after->count;) {
        bool was =
            k == after->count || (i < before->count && before->items[i].oid <= after->items[k].oid);
        bool is =
            i == before->count || (k < after->count && after->items[k].oid <= before->items[i].oid);
        bool same =
            was && is && memcmp(&before->items[i], &after->items[k], sizeof(CensusRow)) == 0;

        if (was && !same)
            add_number(&removed, before->items[i].oid);
        if (is && !same) {
            add_number(&added, after->items[k].oid);
            add_number(&owners, after->items[k].owner);
        }
        i += was;
        k += is;
    }
    if (removed.length > 0)
        buf_format(sql,
                   "DELETE FROM pg_shdepend WHERE dbid = '%" PRIu32 "' AND classid = '2613'"
                   " AND objid = ANY ('{%s}');",
                   now->head.oid, removed.data);
    if (removed.length > 0 && !transferred)
        buf_format(sql, "DELETE FROM pg_largeobject_metadata WHERE oid = ANY ('{%s}');",
                   removed.data);
    if (added.length > 0)
        buf_format(
            sql,
            "WITH added (id, owner) AS (SELECT * FROM unnest('{%s}'::oid[], '{%s}'::oid[]))%s " OWNER_DEPENDENCIES,
            added.data, owners.data,
            transferred ? "" : ", made AS (INSERT INTO pg_largeobject_metadata TABLE added)",
            now->head.oid);
    buf_free(&removed);
    buf_free(&added);
    buf_free(&owners);
}

/*
 * VACUUM may have let the old server truncate pg_xact or pg_multixact past the stage's values.  No
 * row is older than what those still cover, so that is true of every table.
 */
static bool write_oldest(CensusRow *database, const Counters *now, Buf *sql)
{
    bool xid = precedes(database->frozen_xid, now->oldest_xid);
    bool multixact = precedes(database->min_multixact, now->oldest_multixact);

    if (xid) {
        database->frozen_xid = now->oldest_xid;
        buf_format(sql,
                   "UPDATE pg_class SET relfrozenxid = x FROM (SELECT '%" PRIu32 "'::xid) v (x)"
                   " WHERE relfrozenxid <> '0'::xid AND age(relfrozenxid) > age(x);",
                   now->oldest_xid);
    }
    if (multixact) {
        database->min_multixact = now->oldest_multixact;
        buf_format(sql,
                   "UPDATE pg_class SET relminmxid = x FROM (SELECT '%" PRIu32 "'::xid) v (x)"
                   " WHERE relminmxid <> '0'::xid AND mxid_age(relminmxid) > mxid_age(x);",
                   now->oldest_multixact);
    }
    return xid || multixact;
}

static void write_database(const Proof *proof, uint32_t oid, Buf *sql)
{
    const CensusRow *then = census_find_row(&proof->then.databases.items[0].rows, oid);
    const CensusRow *now = census_find_row(&proof->now.databases.items[0].rows, oid);
    CensusRow row = *then;

    write_oldest(&row, &proof->now.head.counters, sql);
    if (precedes(now->frozen_xid, row.frozen_xid))
        row.frozen_xid = now->frozen_xid;
    if (precedes(now->min_multixact, row.min_multixact))
        row.min_multixact = now->min_multixact;
    row.connection_limit = now->connection_limit;
    if (memcmp(&row, then, sizeof(row)) != 0)
        buf_format(sql,
                   "UPDATE pg_database SET (datfrozenxid, datminmxid, datconnlimit)"
                   " = ('%" PRIu32 "', '%" PRIu32 "', %" PRId32 ") WHERE oid = '%" PRIu32 "';",
                   row.frozen_xid, row.min_multixact, row.connection_limit, oid);
}

/* pg_upgrade has given template0 the counters of the copy, and VACUUM may have advanced some. */
static void write_template0(const Proof *proof, ReplicationState *out)
{
    const Counters *then = &proof->then.head.counters;
    CensusRow row = {.frozen_xid = (uint32_t)then->next_xid, .min_multixact = then->next_multixact};
    Buf sql = {0};

    if (write_oldest(&row, &proof->now.head.counters, &sql)) {
        buf_format(&sql,
                   "UPDATE pg_database SET (datfrozenxid, datminmxid, datallowconn)"
                   " = ('%" PRIu32 "', '%" PRIu32 "', false) WHERE datname = 'template0'",
                   row.frozen_xid, row.min_multixact);
        replication_state_add(
            out, "template1",
            "UPDATE pg_database SET datallowconn = true WHERE datname = 'template0'");
        replication_state_add(out, "template0", sql.data);
    }
    buf_free(&sql);
}

void last_values_write(const Proof *proof, bool transfers_object_metadata, ReplicationState *out)
{
    Buf sql = {0};

    for (size_t i = 1; i < proof->now.databases.count; i++) {
        const CensusDatabase *then = &proof->then.databases.items[i];
        const CensusDatabase *now = &proof->now.databases.items[i];

        buf_truncate(&sql, 0);
        write_database(proof, now->head.oid, &sql);
        write_relations(then, now, &sql);
        write_large_objects(then, now, transfers_object_metadata, &sql);
        if (sql.length > 0)
            replication_state_add(out, now->head.name, sql.data);
    }
    write_template0(proof, out);
    buf_free(&sql);
}
