/*
 * What differs between PostgreSQL's majors.  No other file tests for a particular one: it asks for
 * a feature, and the table in major.c says which major brought it.
 */
#ifndef BASE_MAJOR_H
#define BASE_MAJOR_H

#include <stdbool.h>

/* server_version_num with the minor left out, such as 180000 or 90600; 0 if unknown. */
typedef int Major;

typedef enum Feature {
    FEATURE_NONE,

    /* Of the catalogs. */
    FEATURE_ALL_FROZEN_COUNT, /* pg_class.relallfrozen */
    FEATURE_COLLATION_VERSIONS,
    FEATURE_DATABASE_COLLATION_VERSION,
    FEATURE_DOMAIN_ARRAYS,
    FEATURE_EVENT_TRIGGERS,
    FEATURE_EXPRESSION_STATISTICS, /* extended ones */
    FEATURE_EXTENDED_STATISTICS,
    FEATURE_EXTENDED_STATISTICS_DATA, /* in a catalog of their own, with common values */
    FEATURE_INHERITED_STATISTICS,     /* extended ones, over a table's children */
    FEATURE_LONG_ACL_ITEMS,           /* aclitem holds 32 privileges on disk */
    FEATURE_LOGICAL_REPLICATION,
    FEATURE_LOGIN_TRIGGERS, /* and the event_triggers setting */
    FEATURE_MATERIALIZED_VIEWS,
    FEATURE_MISSING_VALUES,
    FEATURE_MULTIRANGES,
    FEATURE_MULTIXACT_AGES, /* relminmxid, and multixacts that an upgrade carries over */
    FEATURE_NAMED_NOT_NULL, /* NOT NULL is a pg_constraint row with a generated name */
    FEATURE_OID_COLUMNS,    /* a catalog's OID is an ordinary column */
    FEATURE_PARTITIONED_KEYS,
    FEATURE_PARTITIONED_NOT_VALID, /* a partitioned table's foreign key may be NOT VALID */
    FEATURE_PARTITIONS,
    FEATURE_POLICIES,
    FEATURE_RANGE_STATISTICS, /* pg_stats shows them */
    FEATURE_SEQUENCE_CATALOG, /* a sequence's own row holds only its state */
    FEATURE_SHORTEST_FLOATS,  /* in their text */
    FEATURE_STATISTICS_COLLATIONS,
    FEATURE_UNKNOWN_ROW_COUNT, /* reltuples is -1 for that, and no longer 0 */
    FEATURE_UNLOGGED_SEQUENCES,
    FEATURE_WIDE_MULTIXACT_OFFSETS,

    /* Of how indexes are built and read. */
    FEATURE_LOGGED_HASH_INDEXES,
    FEATURE_BUILTIN_PROVIDER,           /* it goes by the major's version of Unicode */
    FEATURE_NORMALIZATION,              /* and so does this */
    FEATURE_PROVIDER_CASE_FOLDING,      /* in text search, pg_trgm and ltree, instead of libc's */
    FEATURE_PROVIDER_CHARACTER_CLASSES, /* in text search, pg_trgm and fuzzystrmatch */
    FEATURE_SAFE_SEARCH_PATH,           /* for the functions that ANALYZE and REINDEX call */
    FEATURE_SNOWBALL_2024,              /* the stem of "added" is "add", no longer "ad" */
    FEATURE_SNOWBALL_3,                 /* that of "emergency" is "emergenc", no longer "emerg" */

    /* Of the server and its settings. */
    FEATURE_ARCHIVE_LIBRARY,  /* and no stats_temp_directory any more */
    FEATURE_AUTOVACUUM_SLOTS, /* autovacuum_worker_slots */
    FEATURE_BLOCKS_IN_WAL,    /* every record names the blocks that it changes, in the same way */
    FEATURE_CONNECTION_CHECK, /* client_connection_check_interval */
    FEATURE_DECODING_ON_DEMAND,
    FEATURE_FILE_SETTINGS, /* pg_file_settings */
    FEATURE_HUGE_PAGES,
    FEATURE_IDLE_SESSION_TIMEOUT,
    FEATURE_IMMEDIATE_CLEANUP, /* no vacuum_defer_cleanup_age any more */
    FEATURE_IO_METHOD,
    FEATURE_JIT,
    FEATURE_ORIGIN_LIMIT, /* max_active_replication_origins */
    FEATURE_PARALLEL_QUERY,
    FEATURE_REPLICATION_SLOTS,
    FEATURE_RESERVED_CONNECTIONS,
    FEATURE_SENDER_SLOTS, /* WAL senders have backend slots of their own */
    FEATURE_TRANSACTION_TIMEOUT,
    FEATURE_WAL_COMPRESSION_METHODS,
    FEATURE_XACT_DIRECTORY, /* pg_xact and pg_wal, where pg_clog and pg_xlog were */

    /* Of its programs. */
    FEATURE_CHAR_SIGNEDNESS, /* pg_control records it */
    FEATURE_CHECKSUMS_BY_DEFAULT,
    FEATURE_COPIES_LOCALE,        /* the new templates get the old encoding and locale */
    FEATURE_COPIES_LARGE_OBJECTS, /* their metadata comes by COPY or as files, not by commands */
    FEATURE_EXTENDED_TRANSFER,    /* extended statistics come along, and print as they are read */
    FEATURE_RESTORE_FILTER,       /* pg_restore --filter and --transaction-size */
    FEATURE_RESTORE_METHODS,      /* pg_restore --no-table-access-method */
    FEATURE_RESTORE_PARTS, /* pg_restore --no-data, --no-policies, --statistics and the like */
    FEATURE_SLOT_TRANSFER, /* from it, logical slots and the state of subscriptions come along */
    FEATURE_STATISTICS_TRANSFER, /* planner statistics come along */
} Feature;

/* A major later than those in the table has all that they have. */
bool major_has(Major major, Feature feature);

/* Whether pg_upgrade transfers the files of pg_largeobject_metadata, as it does a table's. */
bool major_transfers_object_metadata(Major old_major, Major new_major);

/* The OIDs, for SQL, of the only catalogs whose files are transferred: these, or the first two. */
#define MAJOR_OBJECT_CATALOGS "2613, 2683, 2995, 2996"
const char *major_transferred_catalogs(Major old_major, Major new_major);

/* Whether pg_upgrade writes pg_multixact anew, where it otherwise copies the files. */
bool major_converts_multixacts(Major old_major, Major new_major);

/* Whether this release's pg_restore --list shows the grants and comments of what is selected. */
bool major_lists_dependents(const char *version);

/* Whether pg_hoist restores into it.  Any other is left to the stock programs. */
bool major_is_accelerated(Major major);
Major major_oldest_accelerated(void);
Major major_newest_accelerated(void);

/* From text such as "18.1", "19rc1" or "9.6", and from a whole server_version_num. */
Major major_parse(const char *version);
Major major_of_version(int version_number);

/* Use it as major_name(major).text, which lasts until the end of the statement. */
typedef struct MajorName {
    char text[16];
} MajorName;

/* As in PG_VERSION: "18" or "9.6". */
MajorName major_name(Major major);

#endif
