#include "proof/census.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/path.h"
#include "base/signals.h"
#include "base/sql.h"
#include "cluster/bindir.h"
#include "cluster/datadir.h"
#include "io/query.h"

#define CLASS_OID 1259
#define DATABASE_OID 1262
#define DESCRIPTION_OID 2609
#define INDEX_OID 2610
#define LABEL_OID 3596
#define NAMESPACE_OID 2615

typedef enum ColumnId {
    CLASS_FILE,
    CLASS_FROZEN_XID,
    CLASS_MIN_MULTIXACT,
    DATABASE_LIMIT,
    DATABASE_FROZEN_XID,
    DATABASE_MIN_MULTIXACT,
    NAMESPACE_NAME,
    SHARED_DEPENDENCY_CLASS,
    OBJECT_OWNER,
    DESCRIPTION_CLASS,
    LABEL_CLASS,
    FIRST_IGNORED,
} ColumnId;

typedef struct Column {
    const char *name;
    uint32_t catalog;
    uint32_t size;
} Column;

/*
 * Changes are ignored by column, never by kind of write: on 10, CREATE INDEX CONCURRENTLY sets the
 * flags of pg_index in place.  Each of these comes before the first column that may be NULL.
 */
static const Column columns[] = {
    [CLASS_FILE] = {"relfilenode", CLASS_OID, 4},
    [CLASS_FROZEN_XID] = {"relfrozenxid", CLASS_OID, 4},
    [CLASS_MIN_MULTIXACT] = {"relminmxid", CLASS_OID, 4},
    [DATABASE_LIMIT] = {"datconnlimit", DATABASE_OID, 4},
    [DATABASE_FROZEN_XID] = {"datfrozenxid", DATABASE_OID, 4},
    [DATABASE_MIN_MULTIXACT] = {"datminmxid", DATABASE_OID, 4},
    [NAMESPACE_NAME] = {"nspname", NAMESPACE_OID, 16},
    [SHARED_DEPENDENCY_CLASS] = {"classid", SHARED_DEPENDENCIES_OID, 4},
    [OBJECT_OWNER] = {"lomowner", OBJECT_METADATA_OID, 4},
    [DESCRIPTION_CLASS] = {"classoid", DESCRIPTION_OID, 4},
    [LABEL_CLASS] = {"classoid", LABEL_OID, 4},

    /* Statistics, and hints that VACUUM, REINDEX or a temporary table changes. */
    [FIRST_IGNORED] = {"relpages", CLASS_OID, 4},
    {"reltuples", CLASS_OID, 4},
    {"relallvisible", CLASS_OID, 4},
    {"relallfrozen", CLASS_OID, 4},
    {"relhasindex", CLASS_OID, 1},
    {"relhaspkey", CLASS_OID, 1},
    {"relhasrules", CLASS_OID, 1},
    {"relhassubclass", CLASS_OID, 1},
    {"relhastriggers", CLASS_OID, 1},
    {"indcheckxmin", INDEX_OID, 1},
};

_Static_assert(lengthof(columns) <= CENSUS_MOST_COLUMNS, "a census has no room for the offsets");

static const char columns_query[] =
    "SELECT attrelid, attname, attlen, CASE attalign WHEN 'c' THEN 1 WHEN 's' THEN 2 ELSE 4 END"
    " FROM pg_attribute WHERE attrelid < " SQL_FIRST_USER_OID " AND attnum > 0 ORDER BY 1, attnum";

#define TABLESPACE "coalesce(nullif(reltablespace, 0), dattablespace)"
#define CLASSES " FROM pg_class c JOIN pg_database ON datname = current_database()"

/*
 * What is not named here is read, so that a new major's catalogs are covered.  Their TOAST tables
 * need not be: a value there is never changed, but replaced by one with another OID.
 */
static const char catalogs_query[] =
    "SELECT c.oid, " TABLESPACE ", pg_relation_filenode(c.oid), relisshared" CLASSES
    " WHERE c.oid < " SQL_FIRST_USER_OID " AND relkind = 'r' AND relnamespace = '11'"
    " AND relname NOT IN ('pg_statistic', 'pg_statistic_ext_data', 'pg_largeobject') ORDER BY 1";

/* The conditions for PASSAGE_FILES are pg_upgrade's own.  It passes over invalid indexes. */
#define RELATIONS_QUERY                                                                            \
    SQL_TRANSFERRED_FILES("%s")                                                                    \
    " SELECT c.oid, " TABLESPACE ", %d" CLASSES " JOIN files f ON f.oid = c.oid"                   \
    " LEFT JOIN pg_index ON indexrelid = c.oid WHERE coalesce(indisvalid AND indisready, true)"    \
    " UNION ALL SELECT c.oid, " TABLESPACE ", CASE relkind WHEN 'S' THEN %d ELSE %d END" CLASSES   \
    " JOIN pg_namespace n ON n.oid = relnamespace WHERE relpersistence <> 't' AND (relkind = 'S'"  \
    " OR " SQL_TABLE_IS_LEFT_BEHIND ") ORDER BY 1"

bool census_is_possible(Major old_major)
{
    /* Before 10, a sequence's file has another format. */
    return major_has(old_major, FEATURE_SEQUENCE_CATALOG);
}

static bool list_offsets(Census *census, const Endpoint *server, Error *error)
{
    Rows rows = {0};
    uint64_t offset = 0;
    bool ok = query_one(server, "template1", columns_query, &rows, error);

    memset(census->head.offsets, -1, sizeof(census->head.offsets));
    for (size_t row = 0; row < rows.count; row++) {
        uint64_t catalog = rows_number(&rows, row, 0);
        uint64_t alignment = rows_number(&rows, row, 3);

        if (row > 0 && catalog != rows_number(&rows, row - 1, 0))
            offset = 0;
        offset = (offset + alignment - 1) / alignment * alignment;
        for (size_t i = 0; i < lengthof(columns); i++)
            if (columns[i].catalog == catalog && text_is(columns[i].name, rows_text(&rows, row, 1)))
                census->head.offsets[i] = (int32_t)offset;
        offset += rows_number(&rows, row, 2);
    }
    rows_free(&rows);
    return ok;
}

static uint32_t number_at(const Rows *rows, size_t row, size_t column)
{
    return (uint32_t)rows_number(rows, row, column);
}

static bool list_database(CensusDatabase *database, const Endpoint *server, const char *relations,
                          Error *error)
{
    bool shared = database->head.oid == CENSUS_SHARED;
    QuerySession session = {0};
    Rows rows = {0};
    bool ok = query_open(&session, server, database->head.name, error) &&
              query_execute(&session, catalogs_query, &rows, error);

    for (size_t i = 0; ok && i < rows.count; i++)
        if (text_is(rows_text(&rows, i, 3), "t") == shared)
            vec_push(&database->catalogs, ((CensusCatalog){.oid = number_at(&rows, i, 0),
                                                           .tablespace = number_at(&rows, i, 1),
                                                           .file = number_at(&rows, i, 2)}));
    ok = ok && (shared || query_execute(&session, relations, &rows, error));
    for (size_t i = 0; ok && !shared && i < rows.count; i++)
        vec_push(&database->relations,
                 ((CensusRelation){number_at(&rows, i, 0), number_at(&rows, i, 1),
                                   number_at(&rows, i, 2)}));
    query_close(&session);
    rows_free(&rows);
    return ok;
}

bool census_list(Census *census, const Endpoint *server, Major old_major, Major new_major,
                 Error *error)
{
    char *relations =
        mem_format("SET enable_nestloop = off; " RELATIONS_QUERY,
                   major_transfers_object_metadata(old_major, new_major) ? "2613, 2995" : "2613",
                   PASSAGE_FILES, PASSAGE_SEQUENCE, PASSAGE_NONE);
    Rows rows = {0};
    bool ok = list_offsets(census, server, error) &&
              query_one(server, "template1",
                        "SELECT '0'::oid, '1664'::oid, 'template1'::name UNION ALL SELECT oid,"
                        " dattablespace, datname FROM pg_database WHERE " SQL_TAKES_CONNECTIONS
                        " ORDER BY 1",
                        &rows, error);

    for (size_t i = 0; ok && i < rows.count; i++) {
        CensusDatabase database = {
            .head = {.oid = number_at(&rows, i, 0), .tablespace = number_at(&rows, i, 1)}};

        (void)snprintf(database.head.name, CENSUS_NAME_BYTES, "%s", rows_text(&rows, i, 2));
        ok = list_database(&database, server, relations, error);
        vec_push(&census->databases, database);
    }
    rows_free(&rows);
    free(relations);
    return ok;
}

bool census_read_control(Census *census, const Cluster *cluster, Error *error)
{
    Control control = {0};
    bool ok = control_read(&control, cluster->bindir, cluster->datadir, error);

    if (ok) {
        census->head.counters = control_counters(&control);
        census->head.page_size = control_page_size(&control);
        census->head.segment_bytes =
            census->head.page_size * control_number(&control, CONTROL_RELATION_SEGMENT);
        (void)snprintf(census->head.version, CENSUS_NAME_BYTES, "%s",
                       bindir_version(&control.arena, cluster->bindir));
    }
    control_free(&control);
    return ok;
}

typedef struct Reading {
    const int32_t *offsets;
    CensusCatalog *catalog;
    CensusRows *rows; /* or NULL */
} Reading;

/* NULL if this major has no such column, or the row is too short for it. */
static char *find_column(const Reading *reading, HeapRow row, size_t id)
{
    int32_t offset = reading->offsets[id];

    return offset >= 0 && (size_t)offset + columns[id].size <= row.length ? row.columns + offset
                                                                          : NULL;
}

/* With "clears", the value does not count towards the row's hash. */
static uint32_t take_number(const Reading *reading, HeapRow row, ColumnId id, bool clears)
{
    char *column = find_column(reading, row, id);
    uint32_t number = 0;

    if (column != NULL)
        memcpy(&number, column, sizeof(number));
    if (column != NULL && clears)
        memset(column, 0, sizeof(number));
    return number;
}

static void list_large_object(const Reading *reading, HeapRow row)
{
    CensusRow listed = {.oid = row.oid, .owner = take_number(reading, row, OBJECT_OWNER, false)};
    uint64_t privileges = row.nulls.length > 0 ? 0 : XXH3_64bits(row.columns, row.length) | 1;

    memcpy(listed.privileges, &privileges, sizeof(privileges));
    vec_push(reading->rows, listed);
}

/* A catalog is read under its former file number, so a change of that must show in the sum. */
static bool may_be_renumbered(uint32_t relation)
{
    return relation >= FIRST_USER_OID || relation == OBJECT_DATA_OID ||
           relation == OBJECT_DATA_INDEX_OID;
}

/* Lists the row's values if its catalog has any, and returns whether the row is to be hashed. */
static bool sift(const Reading *reading, HeapRow row)
{
    CensusRow listed = {.oid = row.oid};
    const char *name;

    switch (reading->catalog->oid) {
    case CLASS_OID:
        listed.file = take_number(reading, row, CLASS_FILE, may_be_renumbered(row.oid));
        listed.frozen_xid = take_number(reading, row, CLASS_FROZEN_XID, true);
        listed.min_multixact = take_number(reading, row, CLASS_MIN_MULTIXACT, true);
        vec_push(reading->rows, listed);
        return true;
    case DATABASE_OID:
        listed.connection_limit = (int32_t)take_number(reading, row, DATABASE_LIMIT, true);
        listed.frozen_xid = take_number(reading, row, DATABASE_FROZEN_XID, true);
        listed.min_multixact = take_number(reading, row, DATABASE_MIN_MULTIXACT, true);
        vec_push(reading->rows, listed);
        return true;
    case OBJECT_METADATA_OID:
        list_large_object(reading, row);
        return false;
    case SHARED_DEPENDENCIES_OID:
        /* These follow from the owners and privileges of the large objects. */
        return take_number(reading, row, SHARED_DEPENDENCY_CLASS, false) != OBJECT_DATA_OID;
    case NAMESPACE_OID:
        /* A temporary schema outlives its session, which has dropped all that was in it. */
        name = find_column(reading, row, NAMESPACE_NAME);
        return !text_starts_with(name, "pg_temp_") && !text_starts_with(name, "pg_toast_temp_");
    default:
        return true;
    }
}

static void on_row(void *context, HeapRow row)
{
    const Reading *reading = context;
    uint32_t catalog = reading->catalog->oid;

    if (!sift(reading, row))
        return;
    for (size_t i = FIRST_IGNORED;
         (catalog == CLASS_OID || catalog == INDEX_OID) && i < lengthof(columns); i++) {
        char *column = columns[i].catalog == catalog ? find_column(reading, row, i) : NULL;

        if (column != NULL)
            memset(column, 0, columns[i].size);
    }

    bool of_object =
        (catalog == DESCRIPTION_OID || catalog == LABEL_OID) &&
        take_number(reading, row, catalog == LABEL_OID ? LABEL_CLASS : DESCRIPTION_CLASS, false) ==
            OBJECT_DATA_OID;
    *(of_object ? &reading->catalog->object_sum : &reading->catalog->sum) += XXH3_64bits_withSeed(
        row.columns, row.length, XXH3_64bits_withSeed(row.nulls.start, row.nulls.length, row.oid));
}

/* For structures that begin with an OID. */
static int compare_oids(const void *a, const void *b)
{
    uint32_t left = *(const uint32_t *)a;
    uint32_t right = *(const uint32_t *)b;

    return (left > right) - (left < right);
}

static void sort_rows(CensusRows *rows)
{
    size_t sorted = 1;

    while (sorted < rows->count && rows->items[sorted - 1].oid < rows->items[sorted].oid)
        sorted++;
    if (sorted < rows->count)
        qsort(rows->items, rows->count, sizeof(CensusRow), compare_oids);
}

const CensusRelation *census_find_relation(const CensusDatabase *database, uint32_t oid)
{
    return database->relations.count == 0
               ? NULL
               : bsearch(&oid, database->relations.items, database->relations.count,
                         sizeof(CensusRelation), compare_oids);
}

const CensusRow *census_find_row(const CensusRows *rows, uint32_t oid)
{
    return rows->count == 0
               ? NULL
               : bsearch(&oid, rows->items, rows->count, sizeof(CensusRow), compare_oids);
}

/* The stamp is taken first, so that a write during the scan makes it outdated. */
static bool read_catalog(const Census *census, CensusDatabase *database, CensusCatalog *catalog,
                         const char *path, HeapReader *reader, Error *error)
{
    Reading reading = {.offsets = census->head.offsets, .catalog = catalog};
    uint64_t stamp = file_stamp(path);

    if (stamp != 0 && stamp == catalog->stamp)
        return true;
    if (!file_exists(path))
        return error_set(
            error, "the catalog in \"%s\" has been rewritten or dropped since the stage was made",
            path);
    if (catalog->oid == CLASS_OID || catalog->oid == DATABASE_OID)
        reading.rows = &database->rows;
    else if (catalog->oid == OBJECT_METADATA_OID)
        reading.rows = &database->large_objects;
    if (reading.rows != NULL)
        reading.rows->count = 0;
    catalog->sum = catalog->object_sum = catalog->stamp = 0;
    if (!heap_scan(reader, path, on_row, &reading, error))
        return false;
    if (reading.rows != NULL)
        sort_rows(reading.rows);

    /* The stamp says nothing of a further segment. */
    if (!reader->undecided && file_size(path) < reader->segment_bytes)
        catalog->stamp = stamp;
    return true;
}

bool census_read_database(const Census *census, CensusDatabase *database, const char *datadir,
                          Error *error)
{
    Arena arena = {0};
    HeapReader reader = {.status = {path_join(&arena, datadir, "pg_xact"), census->head.page_size},
                         .segment_bytes = census->head.segment_bytes};
    uint32_t oid = database->head.oid;
    const char *home = datadir_of_database(&arena, datadir, database->head.tablespace, oid);
    Buf map = {0};
    bool ok = signals_check(error) && (file_read_in(home, "pg_filenode.map", &map) ||
                                       error_file(error, "read the relation map in", home));

    database->head.map = XXH3_64bits(map.data, map.length);
    vec_each (catalog, &database->catalogs) {
        const char *directory =
            catalog->tablespace == database->head.tablespace
                ? home
                : datadir_of_database(&arena, datadir, catalog->tablespace, oid);

        ok = ok && read_catalog(census, database, catalog,
                                arena_format(&arena, "%s/%" PRIu32, directory, catalog->file),
                                &reader, error);
    }
    heap_free(&reader);
    buf_free(&map);
    arena_free(&arena);
    return ok;
}
