#include "base/major.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/mem.h"

#define FIRST_WITH_TWO_PARTS 100000
#define MOST_FEATURES 16

typedef struct Row {
    Major major;
    bool accelerated;
    Feature brought[MOST_FEATURES];
} Row;

static const Row rows[] = {
    {90300, false, {FEATURE_EVENT_TRIGGERS, FEATURE_MATERIALIZED_VIEWS, FEATURE_MULTIXACT_AGES}},
    {90400, false, {FEATURE_HUGE_PAGES, FEATURE_REPLICATION_SLOTS}},
    {90500, false, {FEATURE_BLOCKS_IN_WAL, FEATURE_FILE_SETTINGS, FEATURE_POLICIES}},
    {90600, false, {FEATURE_PARALLEL_QUERY}},
    {100000,
     false,
     {FEATURE_COLLATION_VERSIONS, FEATURE_EXTENDED_STATISTICS, FEATURE_LOGGED_HASH_INDEXES,
      FEATURE_LOGICAL_REPLICATION, FEATURE_PARTITIONS, FEATURE_SEQUENCE_CATALOG,
      FEATURE_XACT_DIRECTORY}},
    {110000,
     false,
     {FEATURE_DOMAIN_ARRAYS, FEATURE_JIT, FEATURE_MISSING_VALUES, FEATURE_PARTITIONED_KEYS}},
    {120000,
     false,
     {FEATURE_EXTENDED_STATISTICS_DATA, FEATURE_OID_COLUMNS, FEATURE_SENDER_SLOTS,
      FEATURE_SHORTEST_FLOATS, FEATURE_STATISTICS_COLLATIONS}},
    {130000, false, {FEATURE_NORMALIZATION}},
    {140000,
     false,
     {FEATURE_CONNECTION_CHECK, FEATURE_EXPRESSION_STATISTICS, FEATURE_IDLE_SESSION_TIMEOUT,
      FEATURE_MULTIRANGES, FEATURE_UNKNOWN_ROW_COUNT}},
    {150000,
     true,
     {FEATURE_ARCHIVE_LIBRARY, FEATURE_DATABASE_COLLATION_VERSION, FEATURE_INHERITED_STATISTICS,
      FEATURE_RESTORE_METHODS, FEATURE_UNLOGGED_SEQUENCES, FEATURE_WAL_COMPRESSION_METHODS}},
    {160000,
     true,
     {FEATURE_COPIES_LOCALE, FEATURE_IMMEDIATE_CLEANUP, FEATURE_LONG_ACL_ITEMS,
      FEATURE_RESERVED_CONNECTIONS}},
    {170000,
     true,
     {FEATURE_BUILTIN_PROVIDER, FEATURE_LOGIN_TRIGGERS, FEATURE_RANGE_STATISTICS,
      FEATURE_RESTORE_FILTER, FEATURE_SAFE_SEARCH_PATH, FEATURE_SLOT_TRANSFER,
      FEATURE_TRANSACTION_TIMEOUT}},
    {180000,
     true,
     {FEATURE_ALL_FROZEN_COUNT, FEATURE_AUTOVACUUM_SLOTS, FEATURE_CHAR_SIGNEDNESS,
      FEATURE_CHECKSUMS_BY_DEFAULT, FEATURE_IO_METHOD, FEATURE_NAMED_NOT_NULL, FEATURE_ORIGIN_LIMIT,
      FEATURE_PARTITIONED_NOT_VALID, FEATURE_PROVIDER_CASE_FOLDING, FEATURE_RESTORE_PARTS,
      FEATURE_SNOWBALL_2024, FEATURE_STATISTICS_TRANSFER}},
    {190000,
     true,
     {FEATURE_COPIES_LARGE_OBJECTS, FEATURE_DECODING_ON_DEMAND, FEATURE_EXTENDED_TRANSFER,
      FEATURE_PROVIDER_CHARACTER_CLASSES, FEATURE_SNOWBALL_3, FEATURE_WIDE_MULTIXACT_OFFSETS}},
};

bool major_has(Major major, Feature feature)
{
    for (const Row *row = rows; row < rows + lengthof(rows) && row->major <= major; row++)
        for (size_t i = 0; i < MOST_FEATURES; i++)
            if (row->brought[i] == feature)
                return true;
    return feature == FEATURE_NONE;
}

bool major_transfers_object_metadata(Major old_major, Major new_major)
{
    return major_has(new_major, FEATURE_COPIES_LARGE_OBJECTS) &&
           major_has(old_major, FEATURE_LONG_ACL_ITEMS);
}

const char *major_transferred_catalogs(Major old_major, Major new_major)
{
    return major_transfers_object_metadata(old_major, new_major) ? MAJOR_OBJECT_CATALOGS
                                                                 : "2613, 2683";
}

bool major_converts_multixacts(Major old_major, Major new_major)
{
    return major_has(new_major, FEATURE_WIDE_MULTIXACT_OFFSETS) &&
           !major_has(old_major, FEATURE_WIDE_MULTIXACT_OFFSETS);
}

bool major_lists_dependents(const char *version)
{
    static const long fixed_in[] = {[12] = 20, [13] = 16, [14] = 13, [15] = 8, [16] = 4};
    size_t number = (size_t)major_parse(version) / 10000;
    const char *dot = number > 0 ? strchr(version, '.') : NULL;

    return number >= lengthof(fixed_in) ||
           (dot != NULL && fixed_in[number] > 0 && strtol(dot + 1, NULL, 10) >= fixed_in[number]);
}

bool major_is_accelerated(Major major)
{
    for (size_t i = 0; i < lengthof(rows); i++)
        if (rows[i].major == major)
            return rows[i].accelerated;
    return false;
}

Major major_oldest_accelerated(void)
{
    const Row *row = rows;

    while (!row->accelerated)
        row++;
    return row->major;
}

Major major_newest_accelerated(void)
{
    return rows[lengthof(rows) - 1].major;
}

Major major_parse(const char *version)
{
    char *end;
    long first = strtol(version, &end, 10);
    long second = first < 10 && *end == '.' ? strtol(end + 1, NULL, 10) : 0;

    if (first < 1 || first > 9999 || second < 0 || second > 99)
        return 0;
    return (Major)(first * 10000 + second * 100);
}

Major major_of_version(int version_number)
{
    return version_number - version_number % (version_number < FIRST_WITH_TWO_PARTS ? 100 : 10000);
}

MajorName major_name(Major major)
{
    MajorName name;

    if (major < FIRST_WITH_TWO_PARTS)
        (void)snprintf(name.text, sizeof(name.text), "%d.%d", major / 10000, major / 100 % 100);
    else
        (void)snprintf(name.text, sizeof(name.text), "%d", major / 10000);
    return name;
}
