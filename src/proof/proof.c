#include "proof/proof.h"

#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "base/path.h"
#include "base/sql.h"
#include "cluster/datadir.h"

#define ORIGINS_OID 6000
#define SUBSCRIPTIONS_OID 6100

/* XIDs that lie further apart cannot be compared. */
#define LONGEST_XID_SPAN 2100000000

static bool is_same_cluster(const Proof *proof, Error *error)
{
    const Counters *then = &proof->then.head.counters;
    const Counters *now = &proof->now.head.counters;
    int64_t span = (int64_t)(now->next_xid - then->next_xid) +
                   (uint32_t)((uint32_t)then->next_xid - then->oldest_xid);

    if (now->system != then->system)
        return error_set(error, "the stage was made from another cluster");
    if (now->timeline != then->timeline)
        return error_set(error, "the stage was made on timeline %" PRIu32, then->timeline);
    if (!text_is(proof->now.head.version, proof->then.head.version))
        return error_set(error, "the stage was made from PostgreSQL %s", proof->then.head.version);
    return (span < LONGEST_XID_SPAN &&
            now->next_multixact - then->oldest_multixact < LONGEST_XID_SPAN) ||
           error_set(error, "the stage is too many transactions behind");
}

bool proof_open(Proof *proof, const char *census_path, const Cluster *old, Error *error)
{
    return census_load(&proof->then, census_path, error) &&
           census_load(&proof->now, census_path, error) &&
           census_read_control(&proof->now, old, error) && is_same_cluster(proof, error);
}

static bool tell_change(const CensusDatabase *database, uint32_t catalog, Error *error)
{
    if (database->head.oid == CENSUS_SHARED)
        error_set(error, "a role, a database or another shared object has changed since the stage "
                         "was made");
    else
        error_set(error, "the schema of database \"%s\" has changed since the stage was made",
                  database->head.name);
    return catalog == 0 ? error_detail(error, "A catalog has been rewritten.")
                        : error_detail(error, "The catalog with OID %" PRIu32 " differs.", catalog);
}

/* A list of privileges can be compressed, and its format differs between majors. */
static bool has_plain_large_objects(const CensusDatabase *then, const CensusDatabase *now,
                                    Error *error)
{
    for (size_t i = 0; i < now->catalogs.count; i++)
        if (now->catalogs.items[i].object_sum != then->catalogs.items[i].object_sum)
            return error_set(
                error,
                "a comment or label on a large object of database \"%s\" has changed since the stage was made",
                now->head.name);
    vec_each (object, &now->large_objects) {
        if (object->privileges[0] == 0 && object->privileges[1] == 0)
            continue;

        const CensusRow *earlier = census_find_row(&then->large_objects, object->oid);
        if (earlier == NULL || memcmp(earlier, object, sizeof(*object)) != 0)
            return error_set(error,
                             "the privileges of large object %" PRIu32 " of database \"%s\" have "
                             "changed since the stage was made",
                             object->oid, now->head.name);
    }
    return true;
}

bool proof_compare(Proof *proof, size_t database, const char *datadir, bool running, Error *error)
{
    const CensusDatabase *then = &proof->then.databases.items[database];
    CensusDatabase *now = &proof->now.databases.items[database];

    proof->changed = 0;
    if (!census_read_database(&proof->now, now, datadir, error))
        return false;
    if (now->head.map != then->head.map)
        return tell_change(now, 0, error);
    if (!has_plain_large_objects(then, now, error))
        return false;
    for (size_t i = 0; i < now->catalogs.count; i++) {
        uint32_t oid = now->catalogs.items[i].oid;

        if (now->catalogs.items[i].sum != then->catalogs.items[i].sum &&
            !(running && oid == SHARED_DEPENDENCIES_OID)) {
            proof->changed = now->head.oid;
            return tell_change(now, oid, error);
        }
    }

    /* The connection limit is a listed value, but this one means that DROP DATABASE has begun. */
    vec_each (row, &now->rows)
        if (now->head.oid == CENSUS_SHARED && row->connection_limit == -2)
            return error_set(error, "the database with OID %" PRIu32 " is invalid", row->oid);
    return true;
}

static bool loses_no_rows(const CensusDatabase *database, const char *datadir, Error *error)
{
    Arena arena = {0};
    bool ok = true;

    vec_each (relation, &database->relations) {
        if (relation->passage != PASSAGE_NONE)
            continue;

        const CensusRow *row = census_find_row(&database->rows, relation->oid);
        const char *directory =
            datadir_of_database(&arena, datadir, relation->tablespace, database->head.oid);
        if (row != NULL && file_size(arena_format(&arena, "%s/%" PRIu32, directory, row->file)) > 0)
            ok = error_set(error,
                           "the table with OID %" PRIu32 " of database \"%s\" has rows that "
                           "pg_upgrade does not transfer",
                           relation->oid, database->head.name);
    }
    arena_free(&arena);
    return ok;
}

/* A prepared transaction need not touch any catalog, and would be lost. */
static bool has_ended_all_transactions(const Proof *proof, const char *datadir, Error *error)
{
    Arena arena = {0};
    Args prepared = {0};
    const char *directory = path_join(&arena, datadir, "pg_twophase");
    bool ok =
        (proof->now.head.counters.shut_down ||
         error_set(error, "the old cluster is not shut down")) &&
        (file_list(directory, &prepared) || error_file(error, "read directory", directory)) &&
        (prepared.count == 0 || error_set(error, "the old cluster has a prepared transaction"));

    args_free(&prepared);
    arena_free(&arena);
    return ok;
}

/* Rows could then be older than the control file says, and a switch relies on that. */
static bool has_true_limits(const Proof *proof, Error *error)
{
    const Counters *counters = &proof->now.head.counters;

    vec_each (row, &proof->now.databases.items[0].rows)
        if ((int32_t)(row->frozen_xid - counters->oldest_xid) < 0 ||
            (int32_t)(row->min_multixact - counters->oldest_multixact) < 0)
            return error_set(error,
                             "the database with OID %" PRIu32 " has an older XID or multixact "
                             "than the old control file allows for",
                             row->oid);
    return true;
}

bool proof_conclude(Proof *proof, const Cluster *old, Error *error)
{
    bool ok = census_read_control(&proof->now, old, error) && is_same_cluster(proof, error) &&
              has_ended_all_transactions(proof, old->datadir, error);

    for (size_t i = 0; ok && i < proof->now.databases.count; i++)
        ok = proof_compare(proof, i, old->datadir, false, error) &&
             loses_no_rows(&proof->now.databases.items[i], old->datadir, error);
    return ok && has_true_limits(proof, error);
}

bool proof_has_origins(const Proof *proof)
{
    vec_each (catalog, &proof->now.databases.items[0].catalogs)
        if ((catalog->oid == ORIGINS_OID || catalog->oid == SUBSCRIPTIONS_OID) && catalog->sum != 0)
            return true;
    return false;
}

void proof_close(Proof *proof)
{
    census_free(&proof->then);
    census_free(&proof->now);
}
