/* What the planner knows about each kind of archive entry. */
#ifndef PLAN_KIND_H
#define PLAN_KIND_H

#include "archive/archive.h"

/* How entries of a kind may overlap with others. */
typedef enum Lane {
    LANE_ALONE,        /* in a transaction of its own, with nothing else running */
    LANE_SERIAL,       /* after every earlier entry and before every later one */
    LANE_DEFINITION,   /* schemas, functions, types: ordered by recorded dependencies */
    LANE_RELATION,     /* creates a relation */
    LANE_PART,         /* alters the relations that it depends on or names */
    LANE_REMARK,       /* alters only the object that it depends on, of whatever kind */
    LANE_LARGE_OBJECT, /* depends on nothing */
    LANE_DATABASE,     /* not planned: runs before the database can be connected to */
} Lane;

/* How pg_restore names the object in the ALTER ... OWNER TO that follows its definition. */
typedef enum OwnerStyle {
    OWNER_FROM_DROP, /* the DROP statement without its verb; no such statement, no command */
    OWNER_NONE,
    OWNER_BY_NAME,
    OWNER_LARGE_OBJECTS,
} OwnerStyle;

enum KindFlag {
    KIND_EVALUATES = 1 << 0,   /* the server may inline or run functions for it */
    KIND_MAKES_TYPE = 1 << 1,  /* and with the type an array type, whose name is generated */
    KIND_CONSTRAINS = 1 << 2,  /* may add constraints to its schema */
    KIND_MAKES_INDEX = 1 << 3, /* may create an index */
    KIND_WHOLE_TREE = 1 << 4,  /* may lock any level of a partition tree */
    KIND_INDEPENDENT = 1 << 5, /* needs no order in an archive that creates no relation */
    KIND_FOLLOWS_ALL = 1 << 6, /* waits for all earlier entries but its own run of such kinds */
    KIND_EARLY = 1 << 7,       /* costs more, the more has been restored before it */
};

/* A unit of weight is about 10 microseconds of server time. */
typedef struct Kind {
    const char *desc; /* NULL for a kind that pg_hoist does not know */
    Lane lane;
    OwnerStyle owner;
    unsigned flags;
    uint16_t weight;
    uint16_t locks; /* that one entry holds until commit */
} Kind;

const Kind *kind_of(const ArchiveEntry *entry) NEVER_NULL;

/* Whether the entry imports planner statistics. */
bool kind_is_statistics(const ArchiveEntry *entry);

/* Whether it holds the catalog rows of large objects, which are the only data of an upgrade. */
bool kind_is_catalog_data(const ArchiveEntry *entry);

/* pg_restore's three passes over the table of contents. */
typedef enum Pass {
    PASS_MAIN,
    PASS_PRIVILEGES,
    PASS_LAST,
} Pass;

Pass kind_pass(const ArchiveEntry *entry);

#endif
